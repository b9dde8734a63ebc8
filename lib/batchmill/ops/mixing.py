"""The hash behind every random choice: SplitMix64's finaliser, in wrapping int64 arithmetic."""

from typing import Any, TypeVar

import xxhash

Integers = TypeVar("Integers", bound=Any)  # an int64 array or tensor

GOLDEN_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def mix(values: Integers) -> Integers:
    """Scramble in place, one to one."""
    for shift, factor in _ROUNDS:
        values ^= _shifted(values, shift)
        values *= factor
    values ^= _shifted(values, 31)
    return values


def _shifted(values: Any, bits: int) -> Any:
    # torch has no unsigned shift, so the sign's copies are masked away.
    shifted = values >> bits
    shifted &= (1 << (64 - bits)) - 1
    return shifted


def key_of(*parts: str | int) -> int:
    """An int64 that stands for these names and numbers."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) - 2**63
