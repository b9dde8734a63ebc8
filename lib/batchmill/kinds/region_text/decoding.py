"""What `labels` and `features` share: the cells of a row that starts with an id, and the faults that a shard reports.

A bad row keeps its place in what a shard writes, empty. So leaving a sample out never rewrites a heavy part.
"""

from dataclasses import dataclass

from batchmill.errors import BadRow
from batchmill.pipeline.ledger import Fault
from batchmill.sources.lines import decoded, json_value
from batchmill.storage.nesting import PastLimit

MOST_CELLS = 64


class CutShort(BadRow):
    """The row ends early, as where a writer was killed. Another row with its id may be whole."""


@dataclass(frozen=True)
class DecodingFacts:
    faults: list[Fault]


def read_json(row: bytes) -> object:
    """The value in a row that is an id and JSON."""
    cells = cells_of(row)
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
        without_advice = str(error).partition(";")[0]
        raise CutShort(f"the row is cut short or has {without_advice}") from None


def cells_of(row: bytes) -> list[bytes]:
    """Stripped, and without empty ones at the end. `find` crosses a long cell many times faster than `split`."""
    cells: list[bytes] = []
    start = 0
    while len(cells) < MOST_CELLS and (end := row.find(b"\t", start)) >= 0:
        cells.append(row[start:end].strip())
        start = end + 1
    cells.append(row[start:].strip())
    while cells and not cells[-1]:
        cells.pop()
    return cells
