"""Working on mapped memory by its addresses."""

import ctypes
import mmap
import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from batchmill.columns.arrays import Array

MOST_BYTES = 1 << 13  # that `copy_at` takes from one address; NumPy refuses an array of more than 2**63 bytes

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.mmap.restype = ctypes.c_ssize_t


class _Map:
    """It lasts as long as any array that views it."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}
        self._unmap = partial(_libc.munmap, address, size)

    def __del__(self) -> None:
        self._unmap()


def map_unread(path: Path | str) -> Array:
    """The file's bytes, read-only. Arrow's map would start to read the file, and Python's would keep it open."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return map_descriptor(descriptor, path)
    finally:
        os.close(descriptor)


def map_descriptor(descriptor: int, path: Path | str) -> Array:
    """The same for an open file. The path is for an error."""
    size = os.fstat(descriptor).st_size
    if not size:
        return np.empty(0, np.uint8)
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
    if address == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(path))
    return np.asarray(_Map(address, size))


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
    _libc.madvise(address - before, before + mapped.nbytes, advice)
