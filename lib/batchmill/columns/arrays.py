"""Columns in memory. A column is a dense array, ragged rows, or strings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow

Array = np.ndarray[Any, Any]

INTEGER_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")


@dataclass(frozen=True)
class Ragged:
    """Rows of differing length: row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array | Sequence[int]) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
        return cls(values, offsets)

    @classmethod
    def from_rows(cls, rows: Sequence[Any], dtype: Any) -> "Ragged":
        values = np.concatenate([np.empty(0, dtype), *rows], dtype=dtype, casting="unsafe")
        return cls.from_lengths(values, list(map(len, rows)))

    @classmethod
    def of_integers(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        return cls.from_lengths(np.fromiter(chain.from_iterable(rows), np.int64), list(map(len, rows)))

    @property
    def lengths(self) -> Array:
        lengths: Array = self.offsets[1:] - self.offsets[:-1]
        return lengths

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def starts_with(self, value: int) -> Array:
        """For each row, whether that is its first value."""
        found = self.lengths > 0
        found[found] = self.values[self.offsets[:-1][found]] == value
        return found

    def take(self, rows: Array) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[1:][rows] - starts
        return Ragged.from_lengths(self.values.take(run_indices(starts, lengths), axis=0), lengths)

    def between(self, start: int, stop: int) -> "Ragged":
        """These rows, with a view of their values."""
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    @classmethod
    def join(cls, pieces: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([piece.lengths for piece in pieces])
        return cls.from_lengths(np.concatenate([piece.values for piece in pieces]), lengths)


def run_indices(starts: Array, lengths: Array) -> Array:
    """The indices start, start + 1, ... of each row, one row after another."""
    indices: Array = (starts - lengths.cumsum() + lengths).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


# By name: an Array, a Ragged, or strings as a list or as `Strings`.
Columns = Mapping[str, Any]
Strings = Any  # an Arrow array of large strings


def strings(texts: Sequence[str]) -> Strings:
    return pyarrow.array(texts, pyarrow.large_string())


def as_strings(utf8: Ragged) -> Strings:
    """Without a copy."""
    return pyarrow.LargeStringArray.from_buffers(len(utf8), *map(pyarrow.py_buffer, (utf8.offsets, utf8.values)))


def rows_between(columns: Columns, start: int, stop: int) -> dict[str, Any]:
    return {
        name: column.between(start, stop) if isinstance(column, Ragged) else column[start:stop]
        for name, column in columns.items()
    }


def narrowest_type(low: int, high: int) -> str:
    return next(name for name in INTEGER_TYPES if np.iinfo(name).min <= low and high <= np.iinfo(name).max)


def narrow(values: Array) -> Array:
    """Integers in the smallest type that holds them; anything else as it is."""
    if values.dtype.kind not in "iu" or values.itemsize == 1:
        return values
    return values.astype(narrowest_type(int(values.min(initial=0)), int(values.max(initial=0))), copy=False)
