"""Telling a header from a title by its shape alone, where the names of the columns are not known beforehand."""

from collections.abc import Sequence


def header_position(rows: Sequence[Sequence[str]]) -> int:
    """The first of these rows that fills most of the columns in use. A title fills one, or a few."""
    filled_by_row = [_filled(row) for row in rows]
    in_use = set[int]().union(*filled_by_row)
    first_column = min(in_use, default=0)
    for position, filled in enumerate(filled_by_row):
        lacks_only_the_first = bool(filled) and in_use - filled == {first_column}  # pandas gives its index no name
        if 2 * len(filled) > len(in_use) or lacks_only_the_first:
            return position
    return 0


def _filled(row: Sequence[str]) -> set[int]:
    return {position for position, cell in enumerate(row) if cell.strip()}
