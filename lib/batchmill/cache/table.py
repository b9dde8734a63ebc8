"""Rows gathered from the mapped parts of a table."""

from collections.abc import Iterator, Sequence
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.cache.columns import Array, Ragged, map_part


class Table:
    """Parts with the same columns, one after another. What it hands out is a copy, as narrow as it is stored."""

    def __init__(self, parts: Sequence[tuple[Path, int]]) -> None:
        """Each part comes with its number of rows."""
        mapped = [map_part(path) for path, _ in parts]
        self._starts = np.cumsum([0, *(rows for _, rows in parts)])
        self._tensors = {name: [part[name] for part in mapped] for name in mapped[0]}
        self._dtypes = {name: np.result_type(*{a.dtype for a in arrays}) for name, arrays in self._tensors.items()}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self) -> dict[str, Any]:
        return self.take(np.arange(len(self)))

    def take(self, rows: Array) -> dict[str, Any]:
        """Every column, at these rows, which must be in range."""
        parts = np.searchsorted(self._starts, rows, side="right") - 1
        local = rows - self._starts[parts]
        columns: dict[str, Any] = {}
        for tensor in self._tensors:
            name, _, form = tensor.rpartition(".")
            if form not in ("offsets", "values", "utf8"):
                columns[tensor] = self._entries(tensor, parts, local)
            elif form != "offsets":
                starts, stops = (self._entries(f"{name}.offsets", parts, at) for at in (local, local + 1))
                runs = self._runs(tensor, parts, starts, stops)
                if form == "utf8":
                    columns[name] = list(map(bytes.decode, map(np.ndarray.tobytes, runs)))
                else:
                    columns[name] = Ragged.from_lengths(self._joined(tensor, runs), stops - starts)
        return columns

    def _entries(self, tensor: str, parts: Array, local: Array) -> Array:
        if len(self._tensors[tensor]) == 1:
            return self._tensors[tensor][0].take(local, axis=0)
        return self._joined(tensor, self._runs(tensor, parts, local, local + 1))

    def _runs(self, tensor: str, parts: Array, starts: Array, stops: Array) -> Iterator[Array]:
        # Nested maps run in C: no bytecode for each row, however many parts there are.
        arrays = map(self._tensors[tensor].__getitem__, parts.tolist())
        return map(getitem, arrays, map(slice, starts.tolist(), stops.tolist()))  # type: ignore[arg-type]

    def _joined(self, tensor: str, runs: Iterator[Array]) -> Array:
        return np.concatenate([self._tensors[tensor][0][:0], *runs], dtype=self._dtypes[tensor])
