"""Excel workbooks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from batchmill.cache.manifest import Source
from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.scanners import Scan
from batchmill.sources.seekable import seekable
from batchmill.sources.streams import compression_of, suffix_of
from batchmill.sources.workbooks import SAVE_AGAIN, SheetRow, Unusable, Workbook, open_workbook
from batchmill.tabular.arrow_values import spelled_out
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import Cell, cell_of, listed, name_key
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.records import packed
from batchmill.tabular.row_writing import write_rows
from batchmill.tabular.rows import Found, Row, named_positions
from batchmill.tabular.sheet_header import SheetHeader, as_name, find_sheet_header, is_blank

OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods")  # calamine would give their error cells as empty ones


def xlsx_shards(table: TableFile) -> Iterator[PlannedShard]:
    path = table.path
    if suffix_of(path) in OTHER_WORKBOOKS:
        raise InputError(f"{path}: batchmill does not read {suffix_of(path)} workbooks. {SAVE_AGAIN}")
    file = table.inputs.file(path)
    how = repr(
        ("sheet", [getattr(table.reading, key) for key in XLSX.keys], table.required, table.namings, table.asked.whole)
    )
    scan = table.inputs.scan(path, how, lambda: _scan(table, file))
    header = SheetHeader(**scan["header"])
    notes = [f"{path}: {note}" for note in (header.note, scan["other_sheets"]) if note]
    whole = partial(
        index_sheet,
        file=file,
        compression=compression_of(path),
        sheet=scan["sheet"],
        header=header,
        asked=table.asked,
    )
    yield PlannedShard(whole, Source(file=str(path), unit="row"), notes)


XLSX = Reader("xlsx", (".xlsx", ".xlsm", *OTHER_WORKBOOKS), xlsx_shards, ("sheet", "columns", "header", "skip_rows"))


def _scan(table: TableFile, file: InputFile) -> Scan:
    """The sheet and its header. The store remembers them, so that an unchanged workbook is not opened again."""
    with seekable(file, compression_of(file.path)) as stream, open_workbook(file.path, stream) as book:
        sheet = _chosen_sheet(file.path, book, table.reading.sheet)
        unchosen = [] if table.reading.sheet else [name for name in book.sheets if name != sheet]
        others = list(filter(book.has_data, unchosen))
        try:
            header = find_sheet_header(f"{file.path}, sheet {quoted(sheet)}", book.rows(sheet), table)
        except InputError as error:
            raise InputError(f"{error} To read {listed(others)}, set `sheet`." if others else str(error)) from None
    note = f"read only the sheet {quoted(sheet)}; to read {listed(others)}, set `sheet`" if others else None
    return {"digest": file.digest, "size": file.size, "sheet": sheet, "header": asdict(header), "other_sheets": note}


def _chosen_sheet(path: Path, book: Workbook, name: str | None) -> str:
    if not book.sheets:
        raise InputError(f"{path} has no sheet of cells.")
    if name is None:
        return (book.shown_sheets or book.sheets)[0]
    alike = [sheet for sheet in book.sheets if name_key(sheet) == name_key(name)]
    if not alike:
        raise InputError(f"{path} has no sheet {quoted(name)}; it has {listed(book.sheets)}. Correct `sheet`.")
    return name if name in alike else alike[0]


@shard("tabular.xlsx")
def index_sheet(
    out: Output,
    *,
    file: InputFile,
    compression: str | None,
    sheet: str,
    header: SheetHeader,
    asked: Asked,
) -> IndexFacts:
    positions = dict(zip(asked.columns, asked.positions(file.path, header.names), strict=True))
    named = named_positions(file.path, header.names) if asked.whole else None
    found = Found(
        names=[name for name in header.names if name.strip()],
        present={name for name, position in positions.items() if position is not None},
    )
    with seekable(file, compression) as stream, open_workbook(file.path, stream) as book:
        rows = _rows(islice(book.rows(sheet), header.rows_before, None), header, positions, named)
        return write_rows(out, rows, asked, found)


def _rows(
    sheet_rows: Iterable[SheetRow],
    header: SheetHeader,
    positions: Mapping[str, int | None],
    named: Mapping[str, int] | None,
) -> Iterator[Row]:
    """`named` has all columns, if whole records are asked for."""
    keys = list(map(name_key, header.names))
    start = header.columns_before
    stop = start + len(keys)
    for number, all_values in sheet_rows:
        values = all_values[start:stop]
        if is_blank(all_values) or _repeats_header(values, keys):
            yield Row(number)
        elif not is_blank([*all_values[:start], *all_values[stop:]]):
            yield Row(number, fault=f"has cells outside the {counted(len(keys), 'column')} of `columns`")
        elif named is not None:
            yield Row(number, record=packed({name: _plain_value(values[at]) for name, at in named.items()}))
        else:
            try:
                yield Row(number, [None if at is None else _cell(values[at], name) for name, at in positions.items()])
            except BadRow as error:
                yield Row(number, fault=str(error))


def _repeats_header(values: Sequence[Any], keys: Sequence[str]) -> bool:
    """With a single column, such a row may well be data."""
    is_same = all(name_key(as_name(value)) == key for value, key in zip(values, keys, strict=True))
    return is_same and len(list(filter(None, keys))) > 1


def _plain_value(value: Any) -> Any:
    """A sheet has only one sort of number, so 1.0 is 1."""
    if isinstance(value, Unusable):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else spelled_out(value)


def _cell(value: Any, column: str) -> Cell:
    if isinstance(value, Unusable):
        raise BadRow(f"`{column}` holds {value.content}")
    return cell_of(spelled_out(value), column)
