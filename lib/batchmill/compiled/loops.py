"""Calling the compiled loops. A call releases the GIL."""

import ctypes
import os
from array import array
from typing import Any

import numpy as np

from batchmill.compiled.building import SOURCE, library_name

SWITCH = "BATCHMILL_NO_COMPILED"
_DONE, _NO_MEMORY = 0, 2  # as in loops.c


class OutOfBounds(ValueError):
    """A loop was given offsets or sizes that do not fit its arrays. It has touched nothing outside of them."""


def _load() -> ctypes.CDLL | str:
    if os.environ.get(SWITCH):
        return f"{SWITCH} is set"
    path = SOURCE.with_name(library_name())
    if not path.exists():
        return "they were not compiled; install a C compiler, and then batchmill again"
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        return str(error)


_library = _load()


def are_loaded() -> bool:
    return not isinstance(_library, str)


def status() -> str:
    return "compiled loops: in use" if are_loaded() else f"compiled loops: not in use, so torch serves ({_library})"


class Loop:
    """A loop with the first fields of its struct. A call gives the others, and any thread may make one.

    A field is an integer, or else a contiguous array or CPU tensor. None stands for an empty array.
    """

    def __init__(self, name: str, *fields: Any) -> None:
        self._name = name
        self._function = getattr(_library, name)
        self._kept_alive = fields
        self._packed = _packed(fields)

    def __call__(self, *fields: Any) -> None:
        packed = self._packed + _packed(fields)
        outcome = self._function(packed, len(packed))
        if outcome == _NO_MEMORY:
            raise MemoryError(f"`{self._name}` has run out of memory")
        if outcome != _DONE:
            raise OutOfBounds(f"`{self._name}` was given offsets or sizes that do not fit its arrays")


def run(name: str, *fields: Any) -> None:
    Loop(name)(*fields)


def _packed(fields: tuple[Any, ...]) -> bytes:
    numbers: list[int] = []
    for field in fields:
        if isinstance(field, int):
            numbers.append(field)
        elif field is None:
            numbers += (0, 0)
        elif isinstance(field, np.ndarray) and field.flags.c_contiguous:
            numbers += (field.ctypes.data, field.nbytes)
        elif not isinstance(field, np.ndarray) and field.is_cpu and field.is_contiguous():
            numbers += (field.data_ptr(), field.nbytes)
        else:
            raise TypeError("a compiled loop takes only contiguous arrays in the host's memory")
    return array("q", numbers).tobytes()
