"""Rows gathered from the mapped parts of a table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.cache.columns import Array, Ragged, map_part, run_indices

SHORT_ROW = 200  # values; shorter rows are gathered by index, which is cheaper than a slice for each


class Table:
    """Parts with the same columns, one after another. What it hands out is a copy, as narrow as it is stored."""

    def __init__(self, parts: Sequence[tuple[Path, int]]) -> None:
        """Each part comes with its number of rows."""
        mapped = [map_part(path) for path, _ in parts]
        self._starts = np.cumsum([0, *(rows for _, rows in parts)])
        self._tensors = {name: [part[name] for part in mapped] for name in mapped[0]}
        self._dtypes = {name: np.result_type(*{a.dtype for a in arrays}) for name, arrays in self._tensors.items()}
        self.nbytes = sum(array.nbytes for part in mapped for array in part.values())

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self) -> dict[str, Any]:
        return self.take(np.arange(len(self)))

    def column(self, name: str) -> Array:
        """All of one dense column, in a single copy."""
        return self._joined(name, self._tensors[name])

    def take(self, rows: Array) -> dict[str, Any]:
        """Every column, at these rows, which must be in range."""
        picks = _Picks(rows, self._starts)
        columns: dict[str, Any] = {}
        for tensor, arrays in self._tensors.items():
            name, _, form = tensor.rpartition(".")
            if form not in ("offsets", "values", "utf8"):
                columns[tensor] = self._joined(tensor, picks.entries(arrays, picks.local)).take(picks.rank, axis=0)
            elif form != "offsets":
                offsets = f"{name}.offsets"
                bounds = self._joined(offsets, picks.entries(self._tensors[offsets], picks.bounds))
                if form == "utf8":
                    columns[name] = list(map(bytes.decode, map(np.ndarray.tobytes, picks.runs(arrays, bounds))))
                else:
                    columns[name] = self._ragged(tensor, picks, bounds)
        return columns

    def _ragged(self, tensor: str, picks: "_Picks", bounds: Array) -> Ragged:
        arrays, lengths = self._tensors[tensor], bounds[:, 1] - bounds[:, 0]
        if lengths.sum() >= SHORT_ROW * len(lengths):
            return Ragged.from_lengths(self._joined(tensor, picks.runs(arrays, bounds)), lengths[picks.rank])
        wanted = Ragged.from_lengths(run_indices(bounds[:, 0], lengths), lengths)
        by_part = np.split(wanted.values, wanted.offsets[picks.firsts[1:]])
        grouped = Ragged(self._joined(tensor, picks.entries(arrays, by_part)), wanted.offsets)
        return grouped if len(by_part) == 1 else grouped.take(picks.rank)

    def _joined(self, tensor: str, pieces: Iterable[Array]) -> Array:
        return np.concatenate(list(pieces) or [self._tensors[tensor][0][:0]], dtype=self._dtypes[tensor])


class _Picks:
    """Rows grouped by part. The loops are maps, which run in C: no bytecode for each row or part."""

    def __init__(self, rows: Array, part_starts: Array) -> None:
        parts = part_starts.searchsorted(rows, side="right") - 1
        order = parts.argsort(kind="stable")
        touched, firsts = np.unique(parts[order], return_index=True)
        groups = list(map(slice, firsts.tolist(), [*firsts[1:].tolist(), None]))
        local = (rows - part_starts[parts])[order]
        self._part_of_row, self._touched = parts.tolist(), touched.tolist() or [0]
        self.local = list(map(local.__getitem__, groups or [slice(0)]))
        self.bounds = list(map((local[:, None] + [0, 1]).__getitem__, groups or [slice(0)]))
        self.firsts = firsts  # where each part's rows start, in grouped order
        self.rank = order.argsort()  # from grouped order back to the order asked for

    def entries(self, arrays: list[Array], indices: list[Array]) -> Iterator[Array]:
        """One copy from each part."""
        return map(np.ndarray.take, map(arrays.__getitem__, self._touched), indices, repeat(0))

    def runs(self, arrays: list[Array], bounds: Array) -> Iterator[Array]:
        """A view for each row, in the order asked for, from its bounds in grouped order."""
        slices = map(slice, *bounds[self.rank].T.tolist())
        return map(getitem, map(arrays.__getitem__, self._part_of_row), slices)  # type: ignore[arg-type]
