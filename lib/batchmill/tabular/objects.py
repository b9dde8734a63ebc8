"""A JSON object, or a caller's dict, as the wanted cells."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from batchmill.tabular.cells import Cell, cell_of
from batchmill.tabular.nested import MISSING, value_at
from batchmill.tabular.rows import Found

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def cells_of(record: Mapping[Any, Any], wanted: Sequence[str], mended: Collection[str] = ()) -> dict[str, Cell]:
    """The wanted columns that the record has.

    In those that are `mended`, U+FFFD stands for each lone surrogate, as in ftfy. JSON can hold one, and UTF-8 cannot.
    """
    cells = {}
    for column in wanted:
        try:
            value = record[column]
        except KeyError:  # the column is nested, is spelled another way, or is missing
            value = value_at(record, column)
        if value is not MISSING:
            cells[column] = cell_of(_mended(value) if column in mended else value, column)
    return cells


def row_cells(record: Mapping[str, Any], wanted: Sequence[str], mended: Collection[str], found: Found) -> list[Cell]:
    """A cell for each wanted column, for a file in which each record names its own."""
    cells = cells_of(record, wanted, mended)
    if not found.names:
        found.names = list(field_names(record, wanted))
    found.present.update(cells)
    return list(map(cells.get, wanted))


def field_names(record: Mapping[Any, Any], wanted: Sequence[str], prefix: str = "") -> Iterator[str]:
    """For messages. A field that a wanted name reaches into is shown by its own fields."""
    for key, value in record.items():
        name = prefix + str(key).encode(errors="replace").decode()
        if isinstance(value, Mapping) and value and any(column.startswith(f"{name}.") for column in wanted):
            yield from field_names(value, wanted, f"{name}.")
        else:
            yield name


def _mended(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_mended, value))
    return _HALF_CHARACTER.sub("\ufffd", value) if isinstance(value, str) else value
