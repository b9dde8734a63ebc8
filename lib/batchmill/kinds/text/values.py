"""Single values in the cells of targets, as different tools write them."""

import functools
import re

from batchmill.errors import BadRow
from batchmill.tabular.cells import Cell

WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WHOLE_WITH_POINT = re.compile(rf"({WHOLE_NUMBER.pattern})\.0+")


@functools.lru_cache(1 << 12)
def plain_spelling(label: str) -> str:
    """A label as JSON Lines would give it. pandas writes 1 as 1.0 in a column that had a gap, and true as True."""
    if match := _WHOLE_WITH_POINT.fullmatch(label):
        return match[1]
    return label.lower() if label in ("True", "False", "TRUE", "FALSE") else label


def single_value(cell: Cell, column: str) -> str:
    """Annotation tools write even a single value as a list."""
    if isinstance(cell, list) and len(cell) > 1:
        raise BadRow(f"`{column}` is a list, not one value")
    value = cell[0] if isinstance(cell, list) and cell else cell
    if not isinstance(value, str) or not value.strip():
        raise BadRow(f"the target `{column}` is empty")
    return value.strip()
