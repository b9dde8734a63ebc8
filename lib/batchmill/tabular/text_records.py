"""The records of a text file, such as a CSV or JSON Lines, as rows of the wanted cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, repeat
from pathlib import Path
from typing import Literal

from batchmill.errors import BadRow, counted, quoted
from batchmill.sources.csv_records import Record, csv_cells, records
from batchmill.sources.lines import json_object
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import name_key
from batchmill.tabular.dialects import Dialect
from batchmill.tabular.first_lines import SET_ENCODING
from batchmill.tabular.records import packed
from batchmill.tabular.rows import Found, Row, named_positions
from batchmill.tabular.tsv_quotes import SET_QUOTING, is_cut_in_quotes, looks_quoted


@dataclass(frozen=True)
class Format:
    """How to read one file. In the format `lines`, each line is one cell."""

    name: Literal["delimited", "jsonl", "lines"]
    dialect: Dialect | None = None  # of a delimited file
    names: Sequence[str] = ()  # of all its columns, where the records do not name them

    @property
    def csv_delimiter(self) -> str | None:
        return self.dialect.csv_delimiter if self.dialect else None


def text_rows(path: Path, lines: Iterable[bytes], form: Format, asked: Asked, found: Found) -> Iterator[Row]:
    """Lines count from 1, and blank ones give no row."""
    return _each_row(records(lines, form.csv_delimiter), form, _Parser(path, form, asked, found))


def all_text_rows(path: Path, lines: Sequence[bytes], form: Format, asked: Asked, found: Found) -> list[Row]:
    """The same as `text_rows`, and quicker for a delimited file in which nothing is out of the ordinary."""
    parser = _Parser(path, form, asked, found)
    # A line that is sound by itself leaves no quote open, so there is nothing to join.
    if rows := parser.ordinary_rows(lines, range(1, len(lines) + 1)):
        return rows
    joined = list(records(lines, form.csv_delimiter))
    if len(joined) < len(lines):
        first_lines = list(accumulate((line_count for _, line_count in joined[:-1]), initial=1))
        rows = parser.ordinary_rows([record for record, _ in joined], first_lines)
    return rows or list(_each_row(joined, form, parser))


def _each_row(file_records: Iterable[Record], form: Format, parser: "_Parser") -> Iterator[Row]:
    parse = {"delimited": parser.delimited, "jsonl": parser.json, "lines": parser.whole_line}[form.name]
    separator = form.dialect.delimiter if form.dialect else "\n"
    lines_before = 0
    for record, line_count in file_records:
        line = lines_before + 1
        lines_before += line_count
        try:
            text = record.decode().removeprefix("\ufeff").rstrip("\r\n")
            if '"' in text:
                parser.watch_quotes(line, text)
            if (text and not text.isspace()) or separator in text:  # a line of tabs is a row of empty cells
                yield parse(line, text)
        except UnicodeDecodeError:
            yield Row(line, fault=f"is not UTF-8 text; {SET_ENCODING}")
        except BadRow as error:
            yield Row(line, fault=str(error))


class _Parser:
    """A method for each text format, which gives the row of one record."""

    def __init__(self, path: Path, form: Format, asked: Asked, found: Found) -> None:
        self._form = form
        self._asked = asked
        self._found = found
        self._header_keys = list(map(name_key, form.names))
        self._last_name = form.names[-1].strip().casefold() if form.names else ""
        self._positions = asked.positions(path, form.names)
        self._named = named_positions(path, form.names) if asked.whole else {}
        found.names = form.names
        found.present.update(name for name, at in zip(asked.columns, self._positions, strict=True) if at is not None)

    def whole_line(self, line: int, text: str) -> Row:
        return self._row(line, [text])

    def json(self, line: int, text: str) -> Row:
        return self._asked.row(line, json_object(text), self._found)

    def delimited(self, line: int, text: str) -> Row:
        dialect = self._form.dialect
        assert dialect
        cells = dialect.cells(text)
        if not any(map(str.strip, cells)) or self._repeats_header(cells):
            return Row(line)
        width = len(self._header_keys)
        # A TSV's row may end in spare empty cells. In a CSV, a comma in the text may have pushed them out.
        too_many = len(cells) > width and (dialect.quoting or any(map(str.strip, cells[width:])))
        if too_many or len(cells) < width:
            raise BadRow(f"has {counted(len(cells), 'cell')}, not {width}{_width_hint(dialect, cells, width)}")
        return self._row(line, cells)

    def ordinary_rows(self, file_records: Sequence[bytes], lines: Sequence[int]) -> list[Row] | None:
        """What `delimited` gives, a column at a time. None if any record may be bad, blank or a repeated header."""
        dialect = self._form.dialect
        if self._form.name != "delimited" or not dialect or self._asked.whole or not self._positions:
            return None
        try:
            texts = [record.decode().removeprefix("\ufeff").rstrip("\r\n") for record in file_records]
            cells_by_row = list(map(csv_cells if dialect.quoting else str.split, texts, repeat(dialect.delimiter)))
        except (UnicodeDecodeError, BadRow):
            return None
        if set(map(len, cells_by_row)) != {len(self._header_keys)}:
            return None
        columns = list(zip(*cells_by_row, strict=True))
        has_filled_column = any(all(map(str.strip, column)) for column in columns)
        last_cells = map(str.casefold, map(str.strip, set(columns[-1])))
        if not has_filled_column or self._last_name in last_cells:
            return None
        if not dialect.quoting:
            for line, text in zip(lines, texts, strict=True):
                if '"' in text:
                    self.watch_quotes(line, text)
        wanted = [repeat(None) if at is None else columns[at] for at in self._positions]
        return list(map(Row, lines, zip(*wanted, strict=False)))

    def _row(self, line: int, cells: Sequence[str]) -> Row:
        if self._asked.whole:
            return Row(line, record=packed({name: cells[at] for name, at in self._named.items()}))
        return Row(line, [None if at is None else cells[at] for at in self._positions])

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
