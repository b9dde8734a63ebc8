"""Ragged rows as a matrix, padded with zeros.

Each row is copied as a window: a slice of the flat values that is as wide as the matrix. A short row's window runs on
into the rows after it, and that excess is then zeroed. So no index is needed for each element.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, rows_between


@dataclass(frozen=True)
class Padded:
    values: Array  # [rows, the longest row's length, ...], with zeros after each row's own values
    lengths: Array

    @classmethod
    def of(cls, rows: Ragged) -> "Padded":
        lengths = rows.lengths
        width = int(lengths.max(initial=0))
        return cls.from_windows(windows_at(rows.values, rows.offsets[:-1], width), lengths)

    @classmethod
    def from_windows(cls, windows: Array, lengths: Array) -> "Padded":
        """Zero, in place, what each window holds beyond its row's length."""
        # Multiplying by a mask is the quick way. Floats are multiplied as their bits, since zero times infinity is NaN.
        bits = windows.view(f"u{windows.itemsize}") if windows.dtype.kind == "f" else windows
        keep = ones_then_zeros(lengths, windows.shape[1], bits.dtype)
        bits *= keep.reshape(keep.shape + (1,) * (windows.ndim - 2))
        return cls(windows, lengths)

    def widths(self, size: int) -> Iterator[tuple[int, int]]:
        """For each batch of `size` rows: its first row, and the length of its longest."""
        firsts = range(0, len(self.lengths), size)
        return zip(firsts, np.maximum.reduceat(self.lengths, firsts).tolist(), strict=True)

    def batches(self, size: int) -> Iterator["Padded"]:
        """Views of `size` rows at a time, each as wide as its own longest row."""
        for first, width in self.widths(size):
            yield Padded(self.values[first : first + size, :width], self.lengths[first : first + size])


def in_batches(columns: Columns, rows: int, size: int, padded: bool) -> Iterator[dict[str, Any]]:
    """The rows `size` at a time. With `padded`, every ragged column is a `Padded` as wide as that batch needs."""
    already_padded = {name: column.batches(size) for name, column in columns.items() if isinstance(column, Padded)}
    others = {name: column for name, column in columns.items() if name not in already_padded}
    to_pad = [name for name, column in others.items() if padded and isinstance(column, Ragged)]
    for first in range(0, rows, size):
        batch = rows_between(others, first, first + size)
        for name in to_pad:
            batch[name] = Padded.of(batch[name])
        for name, batches in already_padded.items():
            batch[name] = next(batches)
        yield batch


def ones_then_zeros(lengths: Array, width: int, dtype: Any) -> Array:
    """[rows, width]: each row has as many ones as its length, and then zeros."""
    # Every such row is a window of this one pattern.
    pattern = (np.arange(2 * width) < width).astype(dtype)
    return windows_at(pattern, width - lengths, width)


def windows_at(values: Array, starts: Array, width: int) -> Array:
    """A copy of `width` values from each start, with zeros where they run out. A value may itself be an array."""
    if values.ndim > 1:
        value_size = math.prod(values.shape[1:])
        flat = windows_at(values.ravel(), starts.astype(np.int64) * value_size, width * value_size)
        return flat.reshape(len(starts), width, *values.shape[1:])

    last_start = len(values) - width  # of a window that lies wholly within the values
    if last_start < 0:
        return _copy_windows(_followed_by_zeros(values, width), starts, width)
    windows = _copy_windows(values, np.minimum(starts, last_start), width)
    # Windows that run past the end are copied again from a short tail, so that the values need no copy as a whole.
    overrunning = (starts > last_start).nonzero()[0]
    if len(overrunning):
        tail = _followed_by_zeros(values[last_start:], width)
        windows[overrunning] = _copy_windows(tail, starts[overrunning] - last_start, width)
    return windows


def _followed_by_zeros(values: Array, count: int) -> Array:
    return np.concatenate([values, np.zeros(count, values.dtype)])


def _copy_windows(values: Array, starts: Array, width: int) -> Array:
    """Every window must lie within the values."""
    if not width:
        return np.empty((len(starts), 0), values.dtype)
    # Each window is viewed as one opaque item, which NumPy copies twice as fast as a row of a matrix.
    window_type = f"V{width * values.itemsize}"
    strides = (values.itemsize,)  # the next window starts one value further on
    all_windows = np.ndarray(len(values) - width + 1, window_type, values, 0, strides)
    windows: Array = all_windows[starts].view(values.dtype).reshape(-1, width)
    return windows
