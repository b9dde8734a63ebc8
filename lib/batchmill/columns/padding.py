"""Ragged rows as a matrix. A row is copied as one window of the values, with no index for each element."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, rows_between


@dataclass(frozen=True)
class Padded:
    """[rows, the longest row's length, ...], with zeros after each row's own values."""

    values: Array
    lengths: Array

    @classmethod
    def masked(cls, windows: Array, lengths: Array) -> "Padded":
        """Zero, in place, what the windows hold of later rows."""
        # Floats are multiplied as their bits, since zero times infinity is NaN.
        bits = windows.view(f"u{windows.itemsize}") if windows.dtype.kind == "f" else windows
        keep = ones_then_zeros(lengths, windows.shape[1], bits.dtype)
        bits *= keep.reshape(keep.shape + (1,) * (windows.ndim - 2))
        return cls(windows, lengths)

    @classmethod
    def of(cls, rows: Ragged) -> "Padded":
        lengths = rows.lengths
        return cls.masked(windows_at(rows.values, rows.offsets[:-1], int(lengths.max(initial=0))), lengths)

    def batches(self, size: int) -> Iterator["Padded"]:
        firsts = range(0, len(self.lengths), size)
        for first, width in zip(firsts, np.maximum.reduceat(self.lengths, firsts).tolist(), strict=True):
            yield Padded(self.values[first : first + size, :width], self.lengths[first : first + size])


def ones_then_zeros(lengths: Array, width: int, dtype: Any) -> Array:
    """[rows, width], with as many ones as each length."""
    return windows_at((np.arange(2 * width) < width).astype(dtype), width - lengths, width)


def windows_at(values: Array, starts: Array, width: int) -> Array:
    """A copy of `width` values from each start; zeros where they run out. A value may itself be an array."""
    if values.ndim > 1:
        size = math.prod(values.shape[1:])
        flat = windows_at(values.ravel(), starts.astype(np.int64) * size, width * size)
        return flat.reshape(len(starts), width, *values.shape[1:])
    last = len(values) - width
    if last < 0:
        return _copied(np.concatenate([values, np.zeros(width, values.dtype)]), starts, width)
    rows = _copied(values, np.minimum(starts, last), width)
    if len(late := (starts > last).nonzero()[0]):
        rows[late] = _copied(np.concatenate([values[last:], np.zeros(width, values.dtype)]), starts[late] - last, width)
    return rows


def _copied(values: Array, starts: Array, width: int) -> Array:
    if not width:
        return np.empty((len(starts), 0), values.dtype)
    # Each window is one opaque item, which NumPy copies twice as fast as a row of a matrix.
    windows = np.ndarray(len(values) - width + 1, f"V{width * values.itemsize}", values, 0, (values.itemsize,))
    rows: Array = windows[starts].view(values.dtype).reshape(-1, width)
    return rows


def in_batches(columns: Columns, rows: int, size: int, padded: bool) -> Iterator[dict[str, Any]]:
    """The rows `size` at a time. With `padded`, every ragged column is a `Padded` as wide as that batch needs."""
    ready = {name: column.batches(size) for name, column in columns.items() if isinstance(column, Padded)}
    others = {name: column for name, column in columns.items() if name not in ready}
    to_pad = [name for name, column in others.items() if padded and isinstance(column, Ragged)]
    for first in range(0, rows, size):
        batch = rows_between(others, first, first + size)
        for name in to_pad:
            batch[name] = Padded.of(batch[name])
        for name, batches in ready.items():
            batch[name] = next(batches)
        yield batch
