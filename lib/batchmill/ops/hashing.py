"""The hash behind every random choice: SplitMix64's finaliser, in wrapping int64 arithmetic."""

from typing import Any, TypeVar

import numpy as np
import xxhash

from batchmill.columns.arrays import Array

Integers = TypeVar("Integers", bound=Any)  # an int64 array or tensor

GOLDEN_STEP = 0x9E3779B97F4A7C15 - 2**64  # what SplitMix64 adds to its state for each draw, as an int64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # each is a shift and a factor
_LAST_SHIFT = 31

# The same as arrays, since NumPy takes longer to convert a Python integer than to multiply a batch's keys by it.
_UNSIGNED_ROUNDS = [(np.array(shift, np.uint64), np.array(factor, np.uint64)) for shift, factor in _ROUNDS]
_UNSIGNED_LAST_SHIFT = np.array(_LAST_SHIFT, np.uint64)


def mix(values: Integers) -> Integers:
    """Scramble the values in place, and return them. Different values stay different."""
    if isinstance(values, np.ndarray):
        _mix_unsigned(values.view(np.uint64))
        return values
    for shift, factor in _ROUNDS:
        values ^= _unsigned_shift(values, shift)
        values *= factor - 2**64
    values ^= _unsigned_shift(values, _LAST_SHIFT)
    return values


def _mix_unsigned(values: Array) -> None:
    shifted = np.empty_like(values)
    for shift, factor in _UNSIGNED_ROUNDS:
        values ^= np.right_shift(values, shift, shifted)
        values *= factor
    values ^= np.right_shift(values, _UNSIGNED_LAST_SHIFT, shifted)


def _unsigned_shift(values: Any, bits: int) -> Any:
    # torch has only a signed shift, so the copies of the sign bit are masked away.
    shifted = values >> bits
    shifted &= (1 << (64 - bits)) - 1
    return shifted


def key_of(*parts: str | int) -> int:
    """An int64 that stands for these names and numbers."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) - 2**63
