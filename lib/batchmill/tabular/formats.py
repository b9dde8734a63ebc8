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
from batchmill.tabular.cells import Cell, cell_of, cells_of, name_key, positions_of, without_half_characters
from batchmill.tabular.class_labels import class_names
from batchmill.tabular.header import SET_ENCODING, Dialect
from batchmill.tabular.tsv_quotes import SET_QUOTING, is_cut_in_quotes, looks_quoted


class Row(NamedTuple):
    """A row with neither cells nor a fault is passed over, but keeps its number: empty cells, or a repeated header."""

    line: int
    cells: Sequence[Cell] = ()
    fault: str = ""


@dataclass(frozen=True)
class Format:
    """How to read one file. In the format `lines`, each line is one cell."""

    name: Literal["delimited", "jsonl", "parquet", "lines"]
    wanted: Sequence[str]  # the columns to read; a row has a cell for each
    dialect: Dialect | None = None  # of a delimited file
    names: Sequence[str] = ()  # of all its columns, where the records do not name them
    mended: Sequence[str] = ()  # JSON columns in which half a character is replaced, not refused

    @property
    def csv_delimiter(self) -> str | None:
        return self.dialect.csv_delimiter if self.dialect else None


@dataclass
class Found:
    """What is learnt of a file while its rows are read. The readers below fill it in."""

    names: Sequence[str] = ()  # of its columns, for messages; in JSON Lines, those of the first row that has any
    present: set[str] = field(default_factory=set)  # the wanted columns that occur
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column
    quoted_line: int | None = None  # the first that looks quoted, in a file that is read without quoting


def text_rows(path: Path, lines: Iterable[bytes], form: Format, found: Found) -> Iterator[Row]:
    """The rows of any format but Parquet. Lines count from 1, and blank ones give no row."""
    parser = _Parser(path, form, found)
    parse = {"delimited": parser.delimited, "jsonl": parser.json, "lines": parser.whole_line}[form.name]
    separator = form.dialect.delimiter if form.dialect else "\n"
    lines_before = 0
    for record, line_count in records(lines, form.csv_delimiter):
        line = lines_before + 1
        lines_before += line_count
        try:
            text = record.decode().removeprefix("\ufeff").rstrip("\r\n")
            if '"' in text:
                parser.watch_quotes(line, text)
            if (text and not text.isspace()) or separator in text:  # a line of tabs is a row of empty cells
                yield Row(line, parse(text))
        except UnicodeDecodeError:
            yield Row(line, fault=f"is not UTF-8 text; {SET_ENCODING}")
        except BadRow as error:
            yield Row(line, fault=str(error))


class _Parser:
    """A method for each text format, which gives the wanted cells of one record."""

    def __init__(self, path: Path, form: Format, found: Found) -> None:
        self._form = form
        self._found = found
        self._header_keys = list(map(name_key, form.names))
        self._last_name = form.names[-1].strip().casefold() if form.names else ""
        self._positions = _wanted_positions(path, form.wanted, form.names)
        found.names = form.names
        found.present.update(name for name, at in zip(form.wanted, self._positions, strict=True) if at is not None)

    def whole_line(self, text: str) -> list[Cell]:
        return [None if at is None else text for at in self._positions]

    def json(self, text: str) -> list[Cell]:
        record: Mapping[str, Any] = json_object(text)
        if self._form.mended and "\\u" in text:  # only an escape can give half a character
            record = without_half_characters(record, self._form.mended)
        cells = cells_of(record, self._form.wanted)
        if not self._found.names:
            self._found.names = [name.encode(errors="replace").decode() for name in record]
        self._found.present.update(cells)
        return list(map(cells.get, self._form.wanted))

    def delimited(self, text: str) -> list[Cell]:
        dialect = self._form.dialect
        assert dialect
        cells = dialect.cells(text)
        if not any(map(str.strip, cells)) or self._repeats_header(cells):
            return []
        width = len(self._header_keys)
        # A TSV's row may end in spare empty cells. In a CSV, a comma in the text may have pushed them out.
        too_many = len(cells) > width and (dialect.quoting or any(map(str.strip, cells[width:])))
        if too_many or len(cells) < width:
            raise BadRow(f"has {counted(len(cells), 'cell')}, not {width}{_width_hint(dialect, cells, width)}")
        return [None if at is None else cells[at] for at in self._positions]

    def watch_quotes(self, line: int, text: str) -> None:
        """Note the first line that looks quoted, in a file that is read without quoting."""
        dialect = self._form.dialect
        if dialect is None or dialect.quoting or self._found.quoted_line is not None:
            return
        if looks_quoted(dialect.cells(text), len(self._header_keys)):
            self._found.quoted_line = line

    def _repeats_header(self, cells: list[str]) -> bool:
        """Headers repeat where files were joined with `cat`. A quick look at the last cell rules out most rows."""
        keys = self._header_keys
        is_likely = len(cells) == len(keys) > 1 and cells[-1].strip().casefold() == self._last_name
        return is_likely and list(map(name_key, cells)) == keys


def _width_hint(dialect: Dialect, cells: Sequence[str], width: int) -> str:
    """The likely cause of a wrong number of cells, to end the message with."""
    mark = quoted(dialect.delimiter)
    if not dialect.quoting and is_cut_in_quotes(cells):
        return f"; {SET_QUOTING}"
    if len(cells) > width and dialect.quoting:
        return f"; a cell that holds {mark} needs quotes around it, unless `delimiter` should be another"
    if len(cells) != 1:
        return ""
    if dialect.delimiter == "\t" and not dialect.quoting:
        return "; a TSV's cells are parted by tabs, and a title needs `skip_rows`"
    return f"; `delimiter` is {mark}, and a title needs `skip_rows`"


def parquet_rows(path: Path, file: IO[bytes], form: Format, found: Found) -> Iterator[Row]:
    """Only the wanted columns are read, a few rows at a time. A row's number stands for its line."""
    try:
        table = open_parquet(file)
        stored_names = _find_columns(path, table.schema_arrow, form.wanted, found)
        number = 0
        for batch in batches(path, table, list(set(stored_names.values()))):
            columns = [_column_values(batch, stored_names.get(name)) for name in form.wanted]
            for values in zip(*columns, strict=True):
                number += 1
                try:
                    yield Row(number, list(map(cell_of, values, form.wanted)))
                except BadRow as error:
                    yield Row(number, fault=str(error))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the system's error, not the format's
            raise
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _find_columns(path: Path, schema: Any, wanted: Sequence[str], found: Found) -> dict[str, str]:
    """How the Parquet file spells each wanted column that it has."""
    found.names = schema.names
    positions = _wanted_positions(path, wanted, found.names)
    stored_names = {name: found.names[at] for name, at in zip(wanted, positions, strict=True) if at is not None}
    found.present.update(stored_names)
    found.class_names = {name: class_names(schema, stored) for name, stored in stored_names.items()}
    return stored_names


def _column_values(batch: Any, stored_name: str | None) -> list[Any]:
    if stored_name is None:  # the file lacks the column
        return [None] * len(batch)
    column = batch[stored_name]
    if pyarrow.types.is_float32(column.type):  # 0.1 should not become 0.10000000149
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    values: list[Any] = column.to_pylist()
    return values


def _wanted_positions(path: Path, wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Two columns of one name are a fault of the whole file, not of a row."""
    try:
        return positions_of(wanted, names)
    except BadRow as error:
        raise InputError(f"{path} {error}") from None
