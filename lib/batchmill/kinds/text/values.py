"""The one value in a target's cell."""

from batchmill.errors import BadRow
from batchmill.tabular.cells import Cell


def single_value(cell: Cell, column: str) -> str:
    """Annotation tools write even a single value as a list."""
    if isinstance(cell, list) and len(cell) > 1:
        raise BadRow(f"`{column}` is a list, not one value")
    value = cell[0] if isinstance(cell, list) and cell else cell
    if not isinstance(value, str) or not value.strip():
        raise BadRow(f"the target `{column}` is empty")
    return value.strip()
