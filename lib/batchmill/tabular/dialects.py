"""The ways in which a delimited file may part its cells, and its first records as each of them reads those."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchmill.errors import BadRow
from batchmill.sources.csv_records import csv_cells, records
from batchmill.sources.streams import suffix_of
from batchmill.tabular.cells import name_key
from batchmill.tabular.options import Reading

DELIMITERS = (",", ";", "\t", "|")
_PUNCTUATION = "".join(DELIMITERS) + ' "'  # a record of nothing else is blank


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: bool

    @property
    def csv_delimiter(self) -> str | None:
        """The delimiter as `records` takes it: None unless quotes can join lines."""
        return self.delimiter if self.quoting else None

    def cells(self, record: str) -> list[str]:
        return csv_cells(record, self.delimiter) if self.quoting else record.split(self.delimiter)


@dataclass(frozen=True)
class Candidate:
    """One of the first records, as one of the possible dialects reads it."""

    dialect: Dialect
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def keys(self) -> list[str]:
        return keys_of(self.cells)


def possible_dialects(path: Path, reading: Reading) -> list[Dialect]:
    suffix = None if reading.format else suffix_of(path)
    if reading.format == "csv" or suffix == ".csv":
        delimiters = [reading.delimiter] if reading.delimiter else DELIMITERS
        return [Dialect(delimiter, quoting=reading.quoting is not False) for delimiter in delimiters]
    delimiter = "\t" if suffix == ".tsv" else (reading.delimiter or "\t")
    return [Dialect(delimiter, quoting=bool(reading.quoting))]


def candidates_in(dialect: Dialect, lines: Sequence[bytes], lines_before: int) -> Iterator[Candidate]:
    for record, line_count in records(lines, dialect.csv_delimiter):
        text = record.decode("utf-8-sig", "replace").rstrip("\r\n")
        try:
            cells = dialect.cells(text)
        except BadRow:
            cells = [text]
        if "".join(cells).strip(_PUNCTUATION).strip():
            yield Candidate(dialect, lines_before + 1, lines_before + line_count, cells)
        lines_before += line_count


def keys_of(names: Iterable[str]) -> list[str]:
    return list(map(name_key, names))
