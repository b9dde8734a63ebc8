"""What every reader gives: rows of the wanted cells, and what it learns of the file on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from batchmill.errors import BadRow, InputError
from batchmill.tabular.cells import Cell, positions_of


class Row(NamedTuple):
    """A row with nothing but its line is passed over, but keeps its number: empty cells, or a repeated header."""

    line: int
    cells: Sequence[Cell] = ()
    fault: str = ""
    record: bytes = b""  # in place of cells, where whole records are asked for


NumberedRow = tuple[int, Row]  # with its number in the chunk, which counts the rows of the file


@dataclass
class Found:
    """What is learnt of a file while its rows are read. The reader fills it in."""

    names: Sequence[str] = ()  # of its columns, for messages; in JSON Lines, those of the first row that has any
    present: set[str] = field(default_factory=set)  # the wanted columns that occur
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column
    quoted_line: int | None = None  # the first that looks quoted, in a file that is read without quoting


def wanted_positions(path: Path, wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Two columns of one name are a fault of the whole file, not of a row."""
    try:
        return positions_of(wanted, names)
    except BadRow as error:
        raise InputError(f"{path} {error}") from None


def named_positions(path: Path, names: Sequence[str]) -> dict[str, int]:
    """Where each column that has a name stands, for whole records."""
    filled = [name.strip() for name in names if name.strip()]
    wanted_positions(path, filled, names)  # only to refuse a name that is given twice
    return {name.strip(): position for position, name in enumerate(names) if name.strip()}
