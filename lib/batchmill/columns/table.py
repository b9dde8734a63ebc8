"""Rows gathered from the mapped parts of a table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged, narrow
from batchmill.columns.padding import Padded, windows_at
from batchmill.columns.parts import column_forms, map_part

MOST_PADDING = 32  # times the values themselves; one very long row should not widen all the others


class Table:
    """Parts with the same columns, one after another. What it hands out is a copy, as narrow as it is stored."""

    def __init__(self, parts: Sequence[tuple[Path | Array, int]]) -> None:
        """Each part comes with its number of rows."""
        mapped = [map_part(file) for file, _ in parts]
        self._starts = np.cumsum([0, *(rows for _, rows in parts)])
        self._tensors = {name: [part[name] for part in mapped] for name in mapped[0]}
        self._dtypes = {name: np.result_type(*{a.dtype for a in arrays}) for name, arrays in self._tensors.items()}
        self._firsts: dict[str, Array] = {}  # by ragged column, where each part's values start
        self.nbytes = sum(array.nbytes for part in mapped for array in part.values())
        self._forms = column_forms(mapped[0], parts[0][1])
        self.dense = [name for name, form in self._forms.items() if form == "dense"]
        self.ragged = [name for name, form in self._forms.items() if form == "ragged"]
        self._numeric = {*self.dense, *(f"{name}.values" for name in self.ragged)}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self) -> dict[str, Any]:
        return self.take(np.arange(len(self)))

    def column(self, name: str) -> Array:
        """All of one dense column, in a single copy."""
        return self._joined(name, self._tensors[name])

    def numeric(self) -> dict[str, np.dtype[Any]]:
        """The tensors of dense columns and the values of ragged ones, each with a type that holds all its parts."""
        return {name: dtype for name, dtype in self._dtypes.items() if name in self._numeric}

    @property
    def joined_bytes(self) -> int:
        return sum(dtype.itemsize * part.size for name, dtype in self.numeric().items() for part in self._tensors[name])

    def extents(self, name: str, rows: Array) -> tuple[Array, Array]:
        """Where these rows of a ragged column start among the values of all parts, and their lengths."""
        picks = _Picks(rows, self._starts)
        starts, stops = self._bounds(name, picks)[picks.rank].T
        if name not in self._firsts:
            self._firsts[name] = np.cumsum([0, *map(len, self._tensors[f"{name}.values"])])
        return starts + self._firsts[name][picks.part_of_row], stops - starts

    def take_strings(self, rows: Array) -> dict[str, Any]:
        names = [name for name, form in self._forms.items() if form == "strings"]
        return {name: self._strings(name, _Picks(rows, self._starts)) for name in names}

    def mapped(self, name: str) -> list[Array]:
        """A tensor where it is mapped, part by part and read-only."""
        return self._tensors[name]

    def take(self, rows: Array, padded: bool = False, only: str | None = None) -> dict[str, Any]:
        """The columns at these rows, which must be in range. With `padded`, a ragged one may come as `Padded`."""
        picks = _Picks(rows, self._starts)
        columns: dict[str, Any] = {}
        for name, form in self._forms.items():
            if only and name != only:
                continue
            if form == "dense":
                grouped = self._joined(name, picks.entries(self._tensors[name], picks.local))
                columns[name] = grouped.take(picks.rank, axis=0)
            elif form == "strings":
                columns[name] = self._strings(name, picks)
            else:
                columns[name] = self._ragged(f"{name}.values", picks, self._bounds(name, picks), padded)
        return columns

    def views(self, name: str, rows: Array) -> list[Array]:
        """Of a heavy column, each row where it is mapped: read-only, for the caller to copy once."""
        if self._forms[name] == "dense":
            parts = self._starts.searchsorted(rows, side="right") - 1
            arrays = map(self._tensors[name].__getitem__, parts.tolist())
            return list(map(getitem, arrays, (rows - self._starts[parts]).tolist()))
        picks = _Picks(rows, self._starts)
        return list(picks.runs(self._tensors[f"{name}.values"], self._bounds(name, picks)))

    def _bounds(self, name: str, picks: "_Picks") -> Array:
        return self._joined(offsets := f"{name}.offsets", picks.entries(self._tensors[offsets], picks.bounds))

    def _strings(self, name: str, picks: "_Picks") -> list[str]:
        encoded = picks.runs(self._tensors[f"{name}.utf8"], self._bounds(name, picks))
        return list(map(bytes.decode, map(np.ndarray.tobytes, encoded)))

    def _ragged(self, tensor: str, picks: "_Picks", bounds: Array, padded: bool) -> Ragged | Padded:
        arrays, lengths = self._tensors[tensor], bounds[:, 1] - bounds[:, 0]
        width = int(lengths.max(initial=0))
        if not padded or not 0 < width * len(lengths) <= MOST_PADDING * lengths.sum():
            return Ragged.from_lengths(self._joined(tensor, picks.runs(arrays, bounds)), lengths[picks.rank])
        windows = self._joined(tensor, picks.windows(arrays, bounds[:, 0], width))
        return Padded.masked(windows.take(picks.rank, axis=0), lengths[picks.rank])

    def _joined(self, tensor: str, pieces: Iterable[Array]) -> Array:
        return np.concatenate(list(pieces) or [self._tensors[tensor][0][:0]], dtype=self._dtypes[tensor])


class _Picks:
    """Rows grouped by part. The loops are maps, which run in C: no bytecode for each row or part."""

    def __init__(self, rows: Array, part_starts: Array) -> None:
        parts = part_starts.searchsorted(rows, side="right") - 1
        order = narrow(parts).argsort(kind="stable")  # a radix sort, for narrow integers
        counts = np.bincount(parts)
        touched = np.flatnonzero(counts)
        firsts = (counts.cumsum() - counts)[touched]
        groups = list(map(slice, firsts.tolist(), [*firsts[1:].tolist(), None]))
        local = (rows - part_starts[parts])[order]
        self.part_of_row, self._touched = parts, touched.tolist() or [0]
        self.local = list(map(local.__getitem__, groups or [slice(0)]))
        self.bounds = list(map((local[:, None] + [0, 1]).__getitem__, groups or [slice(0)]))
        self._groups = groups
        self.rank = np.empty_like(order)  # from grouped order back to the order asked for
        self.rank[order] = np.arange(len(order))

    def entries(self, arrays: list[Array], indices: list[Array]) -> Iterator[Array]:
        """One copy from each part."""
        return map(np.ndarray.take, map(arrays.__getitem__, self._touched), indices, repeat(0))

    def windows(self, arrays: list[Array], starts: Array, width: int) -> Iterator[Array]:
        by_part = map(starts.__getitem__, self._groups)
        return map(windows_at, map(arrays.__getitem__, self._touched), by_part, repeat(width))

    def runs(self, arrays: list[Array], bounds: Array) -> Iterator[Array]:
        """A view for each row, in the order asked for, from its bounds in grouped order."""
        slices = map(slice, *bounds[self.rank].T.tolist())
        return map(getitem, map(arrays.__getitem__, self.part_of_row.tolist()), slices)  # type: ignore[arg-type]
