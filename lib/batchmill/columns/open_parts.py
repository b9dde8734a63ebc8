"""The parts of a table that are open. A part opens when it is needed, and a process keeps a bounded number open."""

import weakref
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from batchmill.columns.addresses import address_of
from batchmill.columns.arrays import Array
from batchmill.columns.layout import Layout, PartSource
from batchmill.columns.parts import header_of
from batchmill.storage.forks import thread_lock

MOST_OPEN = 32_768  # half of the maps that Linux allows a process
_LOCK = "open parts"

# Of all tables, oldest first. The key is an owner's id and a part's number.
_opened: OrderedDict[tuple[int, int], "weakref.ref[OpenParts]"] = OrderedDict()


class Held(NamedTuple):
    """Some parts. They stay mapped as long as this lives, even if they are closed meanwhile."""

    addresses: Array
    tensors: Array  # of objects: each part's read-only arrays by name


class OpenParts:
    def __init__(self, source: PartSource, layout: Layout) -> None:
        self._source = source
        self._layout = layout
        self._addresses = np.zeros(len(source.rows), np.int64)  # 0 for a part that is closed
        self._tensors = np.empty(len(source.rows), object)

    def hold(self, parts: Array) -> Held:
        with thread_lock(_LOCK):
            held = Held(self._addresses.take(parts), self._tensors.take(parts))
        if not held.addresses.all():
            is_closed = held.addresses == 0
            closed, numbers = np.unique(parts[is_closed], return_inverse=True)
            addresses, tensors = zip(*map(self._open, closed.tolist()), strict=True)
            held.addresses[is_closed] = np.array(addresses)[numbers]
            held.tensors[is_closed] = np.array(tensors, object)[numbers]
        return held

    def tensors_of(self, part: int) -> dict[str, Array]:
        return self._tensors[part] or self._open(part)[1]

    def close(self, part: int) -> None:
        with thread_lock(_LOCK):
            _opened.pop((id(self), part), None)
            self._forget(part)

    def close_all(self) -> None:
        for part in np.flatnonzero(self._addresses).tolist():
            self.close(part)

    def _open(self, part: int) -> tuple[int, dict[str, Array]]:
        data = self._source.open(part)
        if part in self._layout.unread:
            self._layout.learn(self._source, part, header_of(data))
        tensors = {}
        for name, tensor in self._layout.tensors.items():
            dtype, shape, start = tensor.in_parts[part]
            tensors[name] = np.ndarray(shape, dtype, data, start)  # which refuses to reach past the data
        address = address_of(data)
        with thread_lock(_LOCK):
            self._forget(part)
            self._tensors[part] = tensors
            self._addresses[part] = address
            _opened[id(self), part] = weakref.ref(self)
            _opened.move_to_end((id(self), part))
            while len(_opened) > MOST_OPEN:
                (_, oldest), reference = _opened.popitem(last=False)
                if owner := reference():
                    owner._forget(oldest)
        return address, tensors

    def _forget(self, part: int) -> None:
        # In this order, a fork between the two lines leaves the child no address without its map.
        self._addresses[part] = 0
        self._tensors[part] = None
