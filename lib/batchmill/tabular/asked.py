"""What every reader's shards are asked for, and how a file's values become those cells."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from batchmill.errors import BadRow
from batchmill.tabular.attachments import file_cell
from batchmill.tabular.cells import Cell, Nested, cell_of, nested_cell
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.nested import MISSING, value_at
from batchmill.tabular.records import Record, packed
from batchmill.tabular.rows import Found, Row, wanted_positions

CHUNK_BYTES = 1 << 20
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Asked:
    columns: Sequence[str]  # a row has a cell for each
    mended: Sequence[str] = ()  # columns in which half a character is replaced, not refused
    paths: Sequence[str] = ()  # columns that name or hold files
    carried: Sequence[str] = ()  # columns that go into the batch as they are
    other_names: Mapping[str, str] = field(default_factory=dict)  # by column: the name to try where a table lacks it
    holdout: Holdout | None = None
    chunk_bytes: int = CHUNK_BYTES  # the usual size of a chunk of rows
    whole: bool = False  # in place of cells, each row keeps its whole record, with the file's own types
    most_chunks: int | None = None  # of each shard, for a first look at a file
    nested: Mapping[str, Nested] = field(default_factory=dict)  # columns that may hold objects

    def row(self, line: int, record: Record, found: Found) -> Row:
        """For a file in which each record names its own columns. Raises `BadRow`."""
        if self.whole:
            return Row(line, record=packed(record))
        cells = self.cells_of(record)
        if not found.names:
            found.names = list(field_names(record, self.columns))
        found.present.update(cells)
        return Row(line, list(map(cells.get, self.columns)))

    def cells_of(self, record: Record) -> dict[str, Cell]:
        """Those of the columns that the record has."""
        cells = {}
        for column in self.columns:
            try:
                value = record[column]
            except KeyError:  # the column is nested, is spelled another way, or is missing
                value = value_at(record, column)
                if value is MISSING and column in self.other_names:
                    value = value_at(record, self.other_names[column])
            if value is not MISSING:
                cells[column] = self.cell(value, column)
        return cells

    def positions(self, path: Path, names: Sequence[str]) -> list[int | None]:
        """Where each column stands among a file's names, or None."""
        own = wanted_positions(path, self.columns, names)
        other = wanted_positions(path, self.renamed(self.columns), names)
        return [second if first is None else first for first, second in zip(own, other, strict=True)]

    def renamed(self, columns: Sequence[str]) -> list[str]:
        return [self.other_names.get(column, column) for column in columns]

    def cell(self, value: Any, column: str) -> Cell:
        if column in self.paths:
            return file_cell(value, column)
        if column in self.nested:
            return nested_cell(value, column, self.nested[column])
        return cell_of(_mended(value) if column in self.mended else value, column)

    def with_nested_cells(self, row: Row) -> Row:
        """For the readers whose cells are all text, such as a CSV's. Other rows stay as they are."""
        try:
            cells = [
                self.cell(cell, column) if column in self.nested and isinstance(cell, str) else cell
                for column, cell in zip(self.columns, row.cells, strict=False)
            ]
        except BadRow as error:
            return Row(row.line, fault=str(error))
        return row._replace(cells=cells)


def field_names(record: Record, wanted: Sequence[str], prefix: str = "") -> Iterator[str]:
    """For messages. A field that a wanted name reaches into is shown by its own fields."""
    for key, value in record.items():
        name = prefix + str(key).encode(errors="replace").decode()
        if isinstance(value, Mapping) and value and any(column.startswith(f"{name}.") for column in wanted):
            yield from field_names(value, wanted, f"{name}.")
        else:
            yield name


def _mended(value: Any) -> Any:
    """U+FFFD stands for each lone surrogate, as in ftfy. JSON can hold one, and UTF-8 cannot."""
    if isinstance(value, list):
        return list(map(_mended, value))
    return _HALF_CHARACTER.sub("\ufffd", value) if isinstance(value, str) else value
