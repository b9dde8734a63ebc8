"""Copying from the parts that hold some rows, at a cost that does not depend on the number of parts.

Every batch comes through here, so the loops over rows are written as `map`s, which run in C.
"""

import math
from collections.abc import Iterable, Iterator
from operator import getitem, itemgetter

import numpy as np

from batchmill.columns.addresses import MOST_BYTES, address_of, copy_at
from batchmill.columns.arrays import Array, Ragged
from batchmill.columns.layout import Layout, PartSource, TensorLayout, refuse
from batchmill.columns.open_parts import Held
from batchmill.columns.padding import Padded, windows_at
from batchmill.compiled import loops

_ZEROS = np.zeros(MOST_BYTES, np.uint8)


class Picks:
    """Each pick is a row, given by its part and its number there. Those must be in range."""

    def __init__(self, source: PartSource, layout: Layout, parts: Array, rows: Array, held: Held) -> None:
        self.parts = parts
        self._source = source
        self._tensors = layout.tensors
        self._rows = rows
        self._held = held

    def dense(self, name: str) -> Array:
        return self._runs(name, self._rows, 1)[:, 0]

    def dense_views(self, name: str) -> list[Array]:
        return list(map(getitem, self._arrays(name), self._rows.tolist()))

    def bounds(self, name: str, values: str) -> tuple[Array, Array]:
        """Where each row of a column with offsets starts and stops in its part's tensor `values`."""
        starts, stops = self._runs(f"{name}.offsets", self._rows, 2).T
        # The part may not be hashed yet, and wrong offsets must not lead outside of it.
        is_wrong = (starts < 0) | (stops < starts) | (stops > self._tensors[values].lengths.take(self.parts))
        if is_wrong.any():
            refuse(self._source, int(self.parts[is_wrong.argmax()]))
        return starts, stops

    def slices(self, tensor: str, starts: Array, stops: Array, only: Array | None = None) -> Iterator[Array]:
        """For each pick, or for those that `only` names, a view `array[start:stop]`."""
        return map(getitem, self._arrays(tensor, only), map(slice, starts.tolist(), stops.tolist()))  # type: ignore[arg-type]

    def end_to_end(self, tensor: str, starts: Array, stops: Array) -> Array:
        """A copy of all the slices."""
        layout = self._tensors[tensor]
        if _suits_loop(layout):
            return self._copied(tensor, starts, stops, 0, (int((stops - starts).sum()),))
        return joined(layout, self.slices(tensor, starts, stops))

    def padded(self, tensor: str, starts: Array, stops: Array, width: int) -> Padded:
        """A copy of each slice, followed by zeros up to a width above 0."""
        if _suits_loop(self._tensors[tensor]):
            return Padded(self._copied(tensor, starts, stops, width, (len(starts), width)), stops - starts)
        return Padded.from_windows(self._windows(tensor, starts, stops, width), stops - starts)

    def _copied(self, tensor: str, starts: Array, stops: Array, width: int, shape: tuple[int, ...]) -> Array:
        """By the compiled loop. `shape` counts entries."""
        layout = self._tensors[tensor]
        out = np.empty((*shape, *layout.entry_shape), layout.dtype)
        sources = self._held.addresses + layout.starts.take(self.parts)
        bounds = [np.ascontiguousarray(bound, np.int64) for bound in (layout.lengths.take(self.parts), starts, stops)]
        loops.run("copy_runs", sources, *bounds, layout.entry_bytes, width, out)
        return out

    def _windows(self, tensor: str, starts: Array, stops: Array, width: int) -> Array:
        """[picks, width, ...]: each slice, followed by arbitrary values."""
        layout = self._tensors[tensor]
        if not _is_small(layout, width):
            return self._windows_of_slices(tensor, starts, stops, width)
        overruns = starts + width > layout.lengths.take(self.parts)
        if not overruns.any():
            return self._runs(tensor, starts, width)
        windows = self._runs(tensor, starts, width, skipped=overruns)
        windows[overruns] = self._windows_of_slices(tensor, starts[overruns], stops[overruns], width, overruns)
        return windows

    def _windows_of_slices(
        self, tensor: str, starts: Array, stops: Array, width: int, only: Array | None = None
    ) -> Array:
        values = joined(self._tensors[tensor], self.slices(tensor, starts, stops, only))
        return windows_at(values, Ragged.from_lengths(values, stops - starts).offsets[:-1], width)

    def _runs(self, tensor: str, starts: Array, count: int, skipped: Array | None = None) -> Array:
        """[picks, count, ...]. Each run must lie within its part's tensor, unless it is `skipped` and so all zeros."""
        layout = self._tensors[tensor]
        if _suits_loop(layout):
            return self._copied(tensor, starts, starts + count, count, (len(starts), count))
        shape = (len(starts), count, *layout.entry_shape)
        if not len(starts) or not _is_small(layout, count):
            return joined(layout, self.slices(tensor, starts, starts + count)).reshape(shape)

        entry_size = math.prod(layout.entry_shape)
        tensor_addresses = self._held.addresses + layout.starts.take(self.parts)

        def copied(dtype: "np.dtype[np.generic]", own: Array | slice) -> Array:
            addresses = tensor_addresses[own] + starts[own] * (entry_size * dtype.itemsize)
            if skipped is not None:
                addresses[skipped[own]] = address_of(_ZEROS)
            return copy_at(addresses, count * entry_size * dtype.itemsize).view(dtype)

        if len(layout.types) == 1:
            return copied(layout.dtype, slice(None)).reshape(shape)
        runs = np.empty((len(starts), count * entry_size), layout.dtype)
        type_numbers = layout.type_numbers.take(self.parts)
        for number, dtype in enumerate(layout.types):
            own = np.flatnonzero(type_numbers == number)
            if len(own):
                runs[own] = copied(dtype, own)
        return runs.reshape(shape)

    def _arrays(self, tensor: str, only: Array | None = None) -> Iterator[Array]:
        held = self._held.tensors if only is None else self._held.tensors[only]
        return map(itemgetter(tensor), held.tolist())


def joined(layout: TensorLayout, pieces: Iterable[Array]) -> Array:
    return np.concatenate(list(pieces) or [np.empty((0, *layout.entry_shape), layout.dtype)], dtype=layout.dtype)


def _suits_loop(layout: TensorLayout) -> bool:
    """The compiled loop copies bytes, so all parts must have the same type and shape."""
    return loops.are_loaded() and layout.is_regular and len(layout.types) == 1 and layout.entry_bytes > 0


def _is_small(layout: TensorLayout, count: int) -> bool:
    """Whether so many entries can be copied by their address."""
    return layout.is_regular and 0 < count * layout.entry_bytes <= MOST_BYTES
