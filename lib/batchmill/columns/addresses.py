"""Working on mapped memory by its addresses."""

import ctypes
import mmap
from types import SimpleNamespace

import numpy as np

from batchmill.columns.arrays import Array

MOST_BYTES = 1 << 13  # that `copy_at` takes from one address; NumPy refuses an array of more than 2**63 bytes

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def address_of(data: Array) -> int:
    address: int = data.__array_interface__["data"][0]
    return address


def copy_at(addresses: Array, size: int) -> Array:
    """[addresses, size] bytes. The caller must know that they lie in memory that it keeps alive.

    All maps are seen as one array with an item at every byte, so one call gathers from any number of parts.
    """
    lowest = int(addresses.min())
    interface = {
        "version": 3,
        "data": (lowest, True),
        "shape": (int(addresses.max()) - lowest + 1,),
        "strides": (1,),
        "typestr": f"|V{size}",
    }
    # That array has gaps, so it gets no name under which a debugger could print it.
    items: Array = np.asarray(SimpleNamespace(__array_interface__=interface))[addresses - lowest]
    return items.view(np.uint8).reshape(-1, size)


def advise(mapped: Array, advice: int) -> None:
    """Tell the kernel how a view of a mapped file will be used, by one of `mmap.MADV_*`. It is free to refuse."""
    address = address_of(mapped)
    before = address % mmap.PAGESIZE
    _madvise(address - before, before + mapped.nbytes, advice)
