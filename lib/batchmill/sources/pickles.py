"""Unpickling by allow-list. NumPy's globals map to stand-ins that can only make arrays of plain numbers.

NumPy's own constructors are unsafe in a hostile pickle: with an object dtype they follow raw pointers.
"""

import math
import pickle
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from batchmill.sources.pickle_runs import Run, RunReader
from batchmill.sources.pickle_sizes import Oversized

Globals = Mapping[tuple[str, str], object]  # by module and name: what a pickle gets in its place

# The dtypes that are allowed, by NumPy's code, each with its code in the `struct` module.
_STRUCT_CODES = {
    "b1": "?",
    "i1": "b",
    "i2": "h",
    "i4": "i",
    "i8": "q",
    "u1": "B",
    "u2": "H",
    "u4": "I",
    "u8": "Q",
    "f2": "e",
    "f4": "f",
    "f8": "d",
}


class Refused(pickle.UnpicklingError):
    """The pickle needs something outside the allow-list. Its text names that."""


def load_allowed(file: IO[bytes], allowed: Globals, runs: RunReader | None = None) -> Any:
    """The next pickle in a `size_checked` file. A global outside `allowed` is neither imported nor called."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in allowed:
                raise Refused(f"{module}.{name}")
            return allowed[module, name]

        def persistent_load(self, name: Any) -> Run:
            if runs is None:
                raise pickle.UnpicklingError("it refers to an object outside the file")
            return runs.fetch(name)

    return Unpickler(file).load()


# The stand-ins. Each takes the arguments and the state that a pickle holds for NumPy's own.


class _Dtype:
    def __init__(self, code: str, *_flags: object) -> None:
        if code not in _STRUCT_CODES:
            raise Refused(f"numpy.dtype({code!r:.20})")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order = ">" if state[1] == ">" else "<"
        self.numpy = np.dtype(byte_order + self.code)
        self.unpack = struct.Struct(byte_order + _STRUCT_CODES[self.code]).unpack


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        version, shape, dtype, fortran, data = state
        try:
            super().__setstate__((version, shape, dtype.numpy, fortran, data))
        except (ValueError, MemoryError):  # NumPy compares sizes first, and calls an overflow a lack of memory
            _check_shape(shape, dtype, data)
            raise


def _check_shape(shape: tuple[int, ...], dtype: _Dtype, data: bytes) -> None:
    if math.prod(map(float, shape)) * dtype.numpy.itemsize != len(data):
        raise Oversized(f"it declares an array of shape {shape!r:.60}, and holds {len(data):,} bytes for it")


def _new_array(*_placeholders: object) -> _Array:
    return _Array(0)


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray[Any, Any]:
    try:
        return np.frombuffer(data, dtype.numpy).reshape(shape, order=order)
    except ValueError:
        _check_shape(shape, dtype, data)
        raise


def _scalar(dtype: _Dtype, data: bytes | Run) -> Any:
    """A plain Python number, or the run that `RunReader` has put in the place of many."""
    if isinstance(data, Run):
        if dtype.numpy != data.values.dtype:
            raise TypeError("the run holds another type")
        return data
    return dtype.unpack(data)[0]


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")


NUMPY_GLOBALS: Globals = {
    ("numpy", "ndarray"): "ndarray",  # only ever an argument of _reconstruct, so it need not be callable
    ("numpy", "dtype"): _Dtype,
    # NumPy 1 writes `core`, and NumPy 2 `_core`.
    ("numpy.core.multiarray", "_reconstruct"): _new_array,
    ("numpy._core.multiarray", "_reconstruct"): _new_array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy._core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("numpy._core.numeric", "_frombuffer"): _from_buffer,
    ("collections", "OrderedDict"): dict,  # keeps its order too, in half the memory
    # Protocol 2 writes bytes as calls of these two.
    ("_codecs", "encode"): _latin1,
    ("__builtin__", "bytes"): lambda: b"",
}
