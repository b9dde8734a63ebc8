"""The cells of a label, answer or feature row."""

from typing import Any

from batchmill.errors import BadRow
from batchmill.sources.lines import decoded, json_value
from batchmill.storage.nesting import PastLimit

MOST_CELLS = 64


class CutShort(BadRow):
    """The row ends early, as where a writer was killed. Another row with its id may be whole."""


def cells_of(row: bytes) -> list[bytes]:
    """Without empty ones at the end. `find` crosses a long cell many times faster than `split`."""
    cells: list[bytes] = []
    start = 0
    while len(cells) < MOST_CELLS and (end := row.find(b"\t", start)) >= 0:
        cells.append(row[start:end].strip())
        start = end + 1
    cells.append(row[start:].strip())
    while cells and not cells[-1]:
        cells.pop()
    return cells


def json_cell(cells: list[bytes]) -> Any:
    """The second cell, which should be the last."""
    if len(cells) < 2:
        raise CutShort("the row is cut short, or has no tab after its id")
    if len(cells) > 2:
        raise BadRow(f"the row has {len(cells)} columns; it should have an id and JSON")
    text = decoded(cells[1])
    try:
        return json_value(text)
    except BadRow as error:
        if isinstance(error.__context__, PastLimit):
            raise
        if text.startswith('"'):
            raise BadRow("its JSON is in quotes; write the file without quoting") from None
        raise CutShort(f"the row is cut short or has {error}".partition(";")[0]) from None
