"""Gathering rows from the mapped parts of a table.

Every batch comes through here, so the loops over rows and parts are written as `map`s, which run in C.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Ragged, narrow, run_indices
from batchmill.columns.carried import carried_key
from batchmill.columns.padding import Padded, windows_at
from batchmill.columns.parts import column_forms, map_part

# Rows stay ragged if padding would make them more than this many times as large, as one very long row can.
MOST_PADDING = 32


class Extents(NamedTuple):
    """Where some rows of a ragged column lie."""

    starts: Array  # among the values of all parts, laid end to end
    lengths: Array


class Stretches(NamedTuple):
    """Runs of a ragged column's values, each within one part."""

    parts: Array
    starts: Array  # among the values of that part
    stops: Array


class Table:
    """Parts with the same columns, one after another.

    It hands out copies that are as narrow as the stored values. Only `views` and `mapped` give the files' own memory.
    """

    def __init__(self, parts: Sequence[tuple[Path | Array, int]]) -> None:
        """Each part comes with its number of rows."""
        mapped = [map_part(file) for file, _ in parts]
        row_counts = [rows for _, rows in parts]
        self._part_starts = np.cumsum([0, *row_counts])  # each part's first row, and then the number of rows
        self._value_starts: dict[str, Array] = {}  # the same for the values of a ragged column, once it is needed
        self._tensors: dict[str, list[Array]] = {}  # a tensor's array in each part
        self._dtypes: dict[str, np.dtype[Any]] = {}  # a type that holds them all, as each part has its own narrowest
        for tensor in mapped[0]:
            arrays = [part[tensor] for part in mapped]
            self._tensors[tensor] = arrays
            self._dtypes[tensor] = np.result_type(*{array.dtype for array in arrays})

        self._forms = column_forms(mapped[0], row_counts[0])
        self.dense = [name for name, form in self._forms.items() if form == "dense"]
        self.ragged = [name for name, form in self._forms.items() if form == "ragged"]
        self.carried = {name: key for name in self._forms if (key := carried_key(name))}  # the batch key of each
        self._numeric = {*self.dense, *(f"{name}.values" for name in self.ragged)}
        self.nbytes = sum(array.nbytes for part in mapped for array in part.values())

    def __len__(self) -> int:
        return int(self._part_starts[-1])

    def take(self, rows: Array, padded: bool = False, only: str | None = None) -> dict[str, Any]:
        """The columns at these rows, which must be in range. With `padded`, a ragged one may come as `Padded`."""
        picks = _Picks(rows, self._part_starts)
        columns: dict[str, Any] = {}
        for name, form in self._forms.items():
            if only and name != only:
                continue
            if form == "dense":
                grouped = self._joined(name, picks.entries(self._tensors[name], picks.rows_in_part))
                columns[name] = grouped.take(picks.ungroup, axis=0)
            elif form == "strings":
                columns[name] = self._take_strings(name, picks)
            else:
                columns[name] = self._take_ragged(name, picks, padded)
        return columns

    def take_strings(self, rows: Array) -> dict[str, Any]:
        """Like `take`, for the columns of strings alone."""
        names = [name for name, form in self._forms.items() if form == "strings"]
        return {name: self._take_strings(name, _Picks(rows, self._part_starts)) for name in names}

    def read(self) -> dict[str, Any]:
        """All rows of all columns."""
        return self.take(np.arange(len(self)))

    def column(self, name: str) -> Array:
        """All of one dense column, in a single copy."""
        return self._joined(name, self._tensors[name])

    def views(self, name: str, rows: Array) -> list[Array]:
        """Each of these rows as a read-only view. This is for large rows, which the caller should copy only once."""
        if self._forms[name] == "dense":
            part_of_row = self._part_starts.searchsorted(rows, side="right") - 1
            arrays = map(self._tensors[name].__getitem__, part_of_row.tolist())
            rows_in_part = rows - self._part_starts[part_of_row]
            return list(map(getitem, arrays, rows_in_part.tolist()))
        picks = _Picks(rows, self._part_starts)
        return list(picks.slices(self._tensors[f"{name}.values"], self._bounds(name, picks)))

    def extents(self, name: str, rows: Array) -> Extents:
        picks = _Picks(rows, self._part_starts)
        starts, stops = self._bounds(name, picks)[picks.ungroup].T
        return Extents(starts + self.value_starts(name)[picks.part_of_row], stops - starts)

    def value_starts(self, name: str) -> Array:
        """Where each part's values of a ragged column start among those of all parts, and then their number."""
        if name not in self._value_starts:
            self._value_starts[name] = np.cumsum([0, *map(len, self._tensors[f"{name}.values"])])
        return self._value_starts[name]

    def stretches(self, name: str, starts: Array, width: int) -> Stretches:
        """Where the `width` values from each start lie, in order. A run is cut wherever a part ends."""
        bounds = self.value_starts(name)
        first_parts = bounds.searchsorted(starts, side="right") - 1
        counts = bounds.searchsorted(starts + width) - first_parts
        parts = run_indices(first_parts, counts)
        in_part = starts.repeat(counts) - bounds[parts]
        return Stretches(parts, np.maximum(in_part, 0), np.minimum(in_part + width, bounds[parts + 1] - bounds[parts]))

    def values_at(self, name: str, starts: Array, width: int) -> Array:
        """[starts, width]: consecutive values of a ragged column, across its rows and parts."""
        tensor = f"{name}.values"
        parts, firsts, stops = (field.tolist() for field in self.stretches(name, starts, width))
        arrays = map(self._tensors[tensor].__getitem__, parts)
        pieces = map(np.ndarray.__getitem__, arrays, map(slice, firsts, stops))
        return self._joined(tensor, pieces).reshape(len(starts), width)

    def rows_at(self, name: str, places: Array) -> Array:
        """The row that holds each of these values of a ragged column."""
        parts, in_part, _ = self.stretches(name, places, 1)
        rows: Array = self._part_starts[parts]
        for part in np.unique(parts).tolist():
            own = parts == part
            rows[own] += self._tensors[f"{name}.offsets"][part].searchsorted(in_part[own], side="right") - 1
        return rows

    def mapped(self, name: str) -> list[Array]:
        """A tensor as a read-only view of each part."""
        return self._tensors[name]

    def numeric(self) -> dict[str, np.dtype[Any]]:
        """The tensors of dense columns and the values of ragged ones, each with a type that holds all its parts."""
        return {name: dtype for name, dtype in self._dtypes.items() if name in self._numeric}

    @property
    def joined_bytes(self) -> int:
        """The size of the `numeric` tensors once their parts are joined, as they are on a device."""
        return sum(dtype.itemsize * part.size for name, dtype in self.numeric().items() for part in self._tensors[name])

    def _take_strings(self, name: str, picks: "_Picks") -> list[str]:
        encoded = picks.slices(self._tensors[f"{name}.utf8"], self._bounds(name, picks))
        return list(map(bytes.decode, map(np.ndarray.tobytes, encoded)))

    def _take_ragged(self, name: str, picks: "_Picks", padded: bool) -> Ragged | Padded:
        tensor = f"{name}.values"
        arrays = self._tensors[tensor]
        bounds = self._bounds(name, picks)
        lengths = bounds[:, 1] - bounds[:, 0]
        width = int(lengths.max(initial=0))
        if padded and 0 < width * len(lengths) <= MOST_PADDING * lengths.sum():
            windows = self._joined(tensor, picks.windows(arrays, bounds[:, 0], width))
            return Padded.from_windows(windows.take(picks.ungroup, axis=0), lengths[picks.ungroup])
        return Ragged.from_lengths(self._joined(tensor, picks.slices(arrays, bounds)), lengths[picks.ungroup])

    def _bounds(self, name: str, picks: "_Picks") -> Array:
        """[rows, 2] in grouped order: where each row starts and stops among its part's values."""
        tensor = f"{name}.offsets"
        return self._joined(tensor, picks.entries(self._tensors[tensor], picks.offset_pairs))

    def _joined(self, tensor: str, pieces: Iterable[Array]) -> Array:
        # Without any piece, an empty slice of the tensor gives the result its shape.
        return np.concatenate(list(pieces) or [self._tensors[tensor][0][:0]], dtype=self._dtypes[tensor])


class _Picks:
    """The rows that were asked for, grouped by part, so that one call copies all those of a part.

    Indexing a result in this grouped order with `ungroup` puts it back into the order that was asked for.
    The methods take `arrays`, a tensor's array in each part of the table.
    """

    def __init__(self, rows: Array, part_starts: Array) -> None:
        part_of_row = part_starts.searchsorted(rows, side="right") - 1
        self.part_of_row = part_of_row
        order = narrow(part_of_row).argsort(kind="stable")  # for narrow integers, this is a radix sort
        self.ungroup = np.empty_like(order)
        self.ungroup[order] = np.arange(len(order))

        # A group is a slice of the grouped order, and there is one for each part that holds any of the rows.
        counts = np.bincount(part_of_row)
        used_parts = np.flatnonzero(counts)
        group_starts = (counts.cumsum() - counts)[used_parts]
        self._groups = list(map(slice, group_starts.tolist(), [*group_starts[1:].tolist(), None]))

        # Without rows, one empty group of the first part stands in, so that results still have their shape.
        self._used_parts = used_parts.tolist() or [0]
        groups = self._groups or [slice(0)]

        # For each group: the rows' numbers within the part, and the indices of the two offsets around each row.
        in_part = (rows - part_starts[part_of_row])[order]
        self.rows_in_part = list(map(in_part.__getitem__, groups))
        self.offset_pairs = list(map((in_part[:, None] + [0, 1]).__getitem__, groups))

    def entries(self, arrays: list[Array], indices: list[Array]) -> Iterator[Array]:
        """For each group, `array.take(indices, axis=0)` of its part's array."""
        return map(np.ndarray.take, map(arrays.__getitem__, self._used_parts), indices, repeat(0))

    def windows(self, arrays: list[Array], starts: Array, width: int) -> Iterator[Array]:
        """For each group, `windows_at` of its part's array. `starts` is in grouped order."""
        starts_by_group = map(starts.__getitem__, self._groups)
        return map(windows_at, map(arrays.__getitem__, self._used_parts), starts_by_group, repeat(width))

    def slices(self, arrays: list[Array], bounds: Array) -> Iterator[Array]:
        """For each row in the order that was asked for, a view `array[start:stop]`. `bounds` is in grouped order."""
        starts, stops = bounds[self.ungroup].T.tolist()
        array_of_row = map(arrays.__getitem__, self.part_of_row.tolist())
        return map(getitem, array_of_row, map(slice, starts, stops))  # type: ignore[arg-type]
