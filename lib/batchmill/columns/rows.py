"""Taking and joining rows, in columns of any sort."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow

from batchmill.columns.arrays import Array, Columns, Ragged


def take_rows(columns: Columns, rows: Array) -> dict[str, Any]:
    """Strings must be `Strings`, and not lists."""
    return {
        name: column[rows] if isinstance(column, np.ndarray) else column.take(rows) for name, column in columns.items()
    }


def join_rows(pieces: Sequence[Columns]) -> dict[str, Any]:
    """The rows of one piece after another, as a copy."""
    return {name: join_column([piece[name] for piece in pieces]) for name in pieces[0]}


def join_column(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], Ragged):
        return Ragged.join(pieces)
    if isinstance(pieces[0], list):
        return [text for piece in pieces for text in piece]
    return np.concatenate(pieces) if isinstance(pieces[0], np.ndarray) else pyarrow.concat_arrays(pieces)
