"""Each format's records as rows of the wanted cells."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import pyarrow

from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.sources.csv_records import records
from batchmill.sources.lines import json_object
from batchmill.sources.parquet import batches, open_parquet
from batchmill.tabular.cells import Cell, cell_of, cells_of, name_key, without_half_characters
from batchmill.tabular.class_labels import class_names
from batchmill.tabular.header import SET_ENCODING, Dialect, checked_positions
from batchmill.tabular.tsv_quotes import SET_QUOTING, is_cut_in_quotes, looks_quoted


class Row(NamedTuple):
    """A row with neither cells nor a fault is passed over, but keeps its number: empty cells, or a repeated header."""

    line: int
    cells: Sequence[Cell] = ()
    fault: str = ""


@dataclass(frozen=True)
class Format:
    """How to read one file. `names` and `dialect` are for delimited files; a line of a `lines` file is one cell."""

    name: Literal["delimited", "jsonl", "parquet", "lines"]
    wanted: Sequence[str]
    dialect: Dialect | None = None
    names: Sequence[str] = ()
    mended: Sequence[str] = ()  # JSON columns in which half a character is replaced, not refused


@dataclass
class Found:
    """What reading learns of a file's columns: some names for messages, and which of the wanted ones occur."""

    names: Sequence[str] = ()
    present: set[str] = field(default_factory=set)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    quoted_line: int | None = None  # the first that looks quoted, in a file that is read without quoting


def text_rows(path: Path, lines: Iterable[bytes], form: Format, found: Found) -> Iterator[Row]:
    """Lines count from 1. Blank ones give no row."""
    parse = _Parser(path, form, found)
    parse_record = {"delimited": parse.delimited, "jsonl": parse.json, "lines": parse.line}[form.name]
    separator = form.dialect.delimiter if form.dialect else "\n"
    lines_before = 0
    for record, line_count in records(lines, form.dialect.csv_delimiter if form.dialect else None):
        line, lines_before = lines_before + 1, lines_before + line_count
        try:
            text = record.decode().removeprefix("\ufeff").rstrip("\r\n")
            if '"' in text:
                parse.watch_quotes(line, text)
            if (text and not text.isspace()) or separator in text:
                yield Row(line, parse_record(text))
        except UnicodeDecodeError:
            yield Row(line, fault=f"is not UTF-8 text; {SET_ENCODING}")
        except BadRow as error:
            yield Row(line, fault=str(error))


class _Parser:
    def __init__(self, path: Path, form: Format, found: Found) -> None:
        self._form, self._found = form, found
        self._keys = list(map(name_key, form.names))
        self._last_name = "".join(form.names[-1:]).strip().casefold()
        self._positions = checked_positions(path, form.wanted, form.names)
        found.names = form.names
        found.present.update(name for name, at in zip(form.wanted, self._positions, strict=True) if at is not None)

    def watch_quotes(self, line: int, text: str) -> None:
        dialect = self._form.dialect
        is_watching = self._found.quoted_line is None
        if is_watching and dialect and not dialect.quoting and looks_quoted(dialect.cells(text), len(self._keys)):
            self._found.quoted_line = line

    def line(self, text: str) -> list[Cell]:
        return [None if at is None else text for at in self._positions]

    def json(self, text: str) -> list[Cell]:
        record: Mapping[str, Any] = json_object(text)
        if self._form.mended and "\\u" in text:
            record = without_half_characters(record, self._form.mended)
        cells = cells_of(record, self._form.wanted)
        self._found.names = self._found.names or [name.encode(errors="replace").decode() for name in record]
        self._found.present.update(cells)
        return list(map(cells.get, self._form.wanted))

    def delimited(self, text: str) -> list[Cell]:
        dialect, width = self._form.dialect, len(self._keys)
        assert dialect
        cells = dialect.cells(text)
        if not any(map(str.strip, cells)) or self._repeats_header(cells):
            return []
        # A CSV's empty last cell may have been pushed out by a comma in the text, so only a TSV may have spare ones.
        if len(cells) < width or (len(cells) > width and (dialect.quoting or any(map(str.strip, cells[width:])))):
            raise BadRow(f"has {counted(len(cells), 'cell')}, not {width}{_hint(dialect, cells, width)}")
        return [None if at is None else cells[at] for at in self._positions]

    def _repeats_header(self, cells: list[str]) -> bool:
        """As where files were joined with `cat`."""
        keys = self._keys
        likely = len(cells) == len(keys) > 1 and cells[-1].strip().casefold() == self._last_name
        return likely and list(map(name_key, cells)) == keys


def _hint(dialect: Dialect, cells: Sequence[str], width: int) -> str:
    mark = quoted(dialect.delimiter)
    if not dialect.quoting and is_cut_in_quotes(cells):
        return f"; {SET_QUOTING}"
    if len(cells) > width and dialect.quoting:
        return f"; a cell that holds {mark} needs quotes around it, unless `delimiter` should be another"
    if len(cells) == 1 and dialect.delimiter == "\t" and not dialect.quoting:
        return "; a TSV's cells are parted by tabs, and a title needs `skip_rows`"
    return f"; `delimiter` is {mark}, and a title needs `skip_rows`" if len(cells) == 1 else ""


def parquet_rows(path: Path, file: IO[bytes], form: Format, found: Found) -> Iterator[Row]:
    """Only the wanted columns are read, a few rows at a time. A row's number stands for its line."""
    try:
        table = open_parquet(file)
        found.names = table.schema_arrow.names
        positions = checked_positions(path, form.wanted, found.names)
        stored = {name: found.names[at] for name, at in zip(form.wanted, positions, strict=True) if at is not None}
        found.present.update(stored)
        found.class_names = {name: class_names(table.schema_arrow, column) for name, column in stored.items()}
        number = 0
        for batch in batches(path, table, list({*stored.values()})):
            columns = [_values(batch[stored[name]]) if name in stored else [None] * len(batch) for name in form.wanted]
            for values in zip(*columns, strict=True):
                number += 1
                try:
                    yield Row(number, list(map(cell_of, values, form.wanted)))
                except BadRow as error:
                    yield Row(number, fault=str(error))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the system's, not the format's
            raise
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _values(column: Any) -> list[Any]:
    if pyarrow.types.is_float32(column.type):  # 0.1 should not become 0.10000000149
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    values: list[Any] = column.to_pylist()
    return values
