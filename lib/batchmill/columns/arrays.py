"""Columns in memory. A column is a dense array, ragged rows, or strings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow

Array = np.ndarray[Any, Any]
Strings = Any  # an Arrow array of large strings
Columns = Mapping[str, Any]  # by name: an Array, a Ragged, or strings as a list or as `Strings`

INTEGER_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")  # narrowest first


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

    @classmethod
    def join(cls, pieces: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([piece.lengths for piece in pieces])
        return cls.from_lengths(np.concatenate([piece.values for piece in pieces]), lengths)

    @property
    def lengths(self) -> Array:
        lengths: Array = self.offsets[1:] - self.offsets[:-1]
        return lengths

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def starts_with(self, value: int) -> Array:
        """For each row, whether that is its first value."""
        matches = self.lengths > 0  # only a row that has a first value can match
        first_values = self.values[self.offsets[:-1][matches]]
        matches[matches] = first_values == value
        return matches

    def take(self, rows: Array) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[1:][rows] - starts
        return Ragged.from_lengths(self.values.take(run_indices(starts, lengths), axis=0), lengths)

    def between(self, start: int, stop: int) -> "Ragged":
        """The rows from `start` up to `stop`. Their values are a view, not a copy."""
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def run_indices(starts: Array, lengths: Array) -> Array:
    """Runs of consecutive indices, joined: starts [5, 20] and lengths [3, 2] give [5, 6, 7, 20, 21]."""
    # Each index is its own place in the result, plus the distance from its run's place there to the run's start.
    indices: Array = (starts - lengths.cumsum() + lengths).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def strings(texts: Sequence[str]) -> Strings:
    return pyarrow.array(texts, pyarrow.large_string())


def as_strings(utf8: Ragged) -> Strings:
    """Rows of UTF-8 bytes as strings, without a copy."""
    offsets = pyarrow.py_buffer(utf8.offsets)
    data = pyarrow.py_buffer(utf8.values)
    return pyarrow.LargeStringArray.from_buffers(len(utf8), offsets, data)


def rows_between(columns: Columns, start: int, stop: int) -> dict[str, Any]:
    return {
        name: column.between(start, stop) if isinstance(column, Ragged) else column[start:stop]
        for name, column in columns.items()
    }


def with_lengths_joined(arrays: Mapping[str, Any]) -> Columns:
    """Flat values `x` and their `x.lengths` become the ragged column `x`. Anything else stays as it is."""
    columns: dict[str, Any] = {}
    for name, values in arrays.items():
        holds_lengths = name.endswith(".lengths") and name.removesuffix(".lengths") in arrays
        if f"{name}.lengths" in arrays:
            columns[name] = Ragged.from_lengths(values, arrays[f"{name}.lengths"])
        elif not holds_lengths:
            columns[name] = values
    return columns


def narrowest_type(low: int, high: int) -> str:
    return next(name for name in INTEGER_TYPES if np.iinfo(name).min <= low and high <= np.iinfo(name).max)


def narrow(values: Array) -> Array:
    """Integers in the smallest type that holds them; anything else as it is."""
    if values.dtype.kind not in "iu" or values.itemsize == 1:
        return values
    low = int(values.min(initial=0))
    high = int(values.max(initial=0))
    return values.astype(narrowest_type(low, high), copy=False)
