"""Permutations that are computed place by place.

A Feistel network permutes the cells of a near-square grid: each round shifts a cell's row by a hash of its column, or
its column by a hash of its row. The grid may have more cells than there are samples, so a cell that lands past the last
sample is permuted again.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.ops.hashing import key_of, mix

ROUNDS = 12  # small splits need this many to reach each order about equally often
WIDEST_TABLED = 1 << 15  # a wider grid's tables would not stay in the processor's cache
TABLED_AT_ONCE = 1 << 14


def shuffled(places: Array, count: int, seed: int, epoch: int) -> Array:
    """The sample at each place of a permutation of `count` samples."""
    width = math.isqrt(count - 1) + 1
    height = divide_up(count, width)
    keys = tuple(key_of("order", seed, epoch, number) for number in range(ROUNDS))
    if width > min(len(places), WIDEST_TABLED):
        return _settled(places, count, lambda cells, _: _hashed_rounds(cells, width, height, keys))
    rounds = partial(_tabled_rounds, width, height, _shift_tables(width, height, keys))
    return _settled(places, count, lambda cells, _: rounds(cells))


def shuffled_apart(places: Array, counts: Array, keys: Array) -> Array:
    """Like `shuffled`, where each place has its own count, and its own key in place of a seed."""
    widths = np.ceil(np.sqrt(counts)).astype(np.int64)
    heights = -(-counts // widths)

    def rounds(cells: Array, own: Array | slice) -> Array:
        round_keys = tuple(keys[own] ^ key_of("round", number) for number in range(ROUNDS))
        return _hashed_rounds(cells, widths[own], heights[own], round_keys)

    return _settled(places, counts, rounds)


def _settled(places: Array, counts: Array | int, rounds: Callable[[Array, Array | slice], Array]) -> Array:
    """`rounds` gets some cells, and which of the places they belong to."""
    cells = rounds(places, slice(None))
    limits = np.broadcast_to(counts, cells.shape)
    unsettled = np.flatnonzero(cells >= counts)
    while unsettled.size:
        cells[unsettled] = rounds(cells[unsettled], unsettled)
        unsettled = unsettled[cells[unsettled] >= limits[unsettled]]
    return cells


def _hashed_rounds(cells: Array, width: Array | int, height: Array | int, keys: tuple[Array | int, ...]) -> Array:
    row, column = np.divmod(cells, width)
    for row_key, column_key in zip(keys[::2], keys[1::2], strict=True):
        # Each hash is halved, so that the sum cannot overflow.
        row = (row + (mix(column ^ row_key) >> 1)) % height
        column = (column + (mix(row ^ column_key) >> 1)) % width
    permuted: Array = row * width + column
    return permuted


@lru_cache(maxsize=16)
def _shift_tables(width: int, height: int, keys: tuple[int, ...]) -> list[Array]:
    """Each round's shift for every column or row. A table repeats itself, so the shifts need no remainder."""
    tables = []
    for number, key in enumerate(keys):
        entries, modulus = (height, width) if number % 2 else (width, height)
        shifts = (mix(np.arange(entries) ^ key) >> 1) % modulus
        tables.append(np.tile(shifts, (number + 1) // 2 + 1))
    return tables


def _tabled_rounds(width: int, height: int, tables: list[Array], cells: Array) -> Array:
    """The same as `_hashed_rounds` in a fraction of the time. With bucketing, every rank permutes every place."""
    permuted = np.empty(len(cells), np.int64)
    for first in range(0, len(cells), TABLED_AT_ONCE):
        some = cells[first : first + TABLED_AT_ONCE]
        row = some // width
        column = some - row * width
        for row_shifts, column_shifts in zip(tables[::2], tables[1::2], strict=True):
            row += row_shifts.take(column, mode="clip")  # all are in range, and this mode is the quickest
            column += column_shifts.take(row, mode="clip")
        # NumPy divides by one number several times as fast as it takes a remainder.
        row -= row // height * height
        column -= column // width * width
        permuted[first : first + TABLED_AT_ONCE] = row * width + column
    return permuted


def divide_up(total: int, size: int) -> int:
    """Division that rounds up, exact for integers of any size."""
    return -(-total // size)
