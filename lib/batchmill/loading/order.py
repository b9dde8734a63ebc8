"""The order of an epoch: which sample stands at each place. It is computed on demand, and never held as a whole."""

import math
from collections.abc import Callable

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.loading.state import State
from batchmill.ops.hashing import key_of, mix

ROUNDS = 12  # of the Feistel network; small splits need this many to reach each order about equally often
POOL_GROUPS = 50  # more would save hardly more padding, and make a batch's members more alike


class Order:
    """With bucketing, the order is cut into pools. A pool is sorted by length and cut into groups, which are shuffled.

    A group has `state.bucket` samples, which is one batch for every rank.
    """

    def __init__(self, count: int, state: State, lengths: Callable[[Array], Array | None]) -> None:
        self._count = count
        self._state = state
        self._lengths = lengths
        self._pool_size = POOL_GROUPS * state.bucket
        # Places are asked for in turn, so the latest pool is kept.
        self._latest_number = -1
        self._latest_pool = np.empty(0)

    def at(self, places: Array) -> Array:
        """The position of the sample at each of these places."""
        if not self._state.bucket:
            return self._before_bucketing(places)
        # A state's `bucket` may be so large that the pool's size would overflow an int64.
        pool_numbers, places_in_pool = np.divmod(places, min(self._pool_size, self._count))
        run_starts = np.flatnonzero(np.diff(pool_numbers, prepend=-1))  # a run of places lies in one pool
        runs = zip(pool_numbers[run_starts].tolist(), np.split(places_in_pool, run_starts[1:]), strict=True)
        return np.concatenate([self._pool(number)[run] for number, run in runs])

    def _before_bucketing(self, places: Array) -> Array:
        if not self._state.shuffle:
            return places
        return shuffled(places, self._count, self._state.seed, self._state.epoch)

    def _pool(self, number: int) -> Array:
        if number != self._latest_number:
            self._latest_pool = self._sorted_pool(number)
            self._latest_number = number
        return self._latest_pool

    def _sorted_pool(self, number: int) -> Array:
        state = self._state
        first = number * self._pool_size
        pool = self._before_bucketing(np.arange(first, min(first + self._pool_size, self._count)))
        lengths = self._lengths(pool)
        if lengths is None:
            return pool

        # A short last group is left out of the sorting, or it would take the longest samples in every epoch.
        groups = len(pool) // state.bucket
        in_groups = pool[: groups * state.bucket]  # a view, through which the pool is changed
        in_groups[:] = in_groups[lengths[: len(in_groups)].argsort(kind="stable")]
        if state.shuffle and groups:
            group_order = mix(np.arange(groups) ^ key_of("groups", state.seed, state.epoch, number)).argsort()
            in_groups[:] = in_groups.reshape(groups, -1)[group_order].ravel()
        return pool


def shuffled(places: Array, count: int, seed: int, epoch: int) -> Array:
    """The sample at each place of a permutation of `count` samples.

    A Feistel network permutes the cells of a near-square grid: each round shifts a cell's row by a hash of its column,
    or its column by a hash of its row. The grid may have more cells than there are samples, so a cell that lands past
    the last sample is permuted again.
    """
    width = math.isqrt(count - 1) + 1
    height = divide_up(count, width)
    keys = [key_of("order", seed, epoch, number) for number in range(ROUNDS)]
    cells = places.copy()
    unsettled = np.arange(len(cells))
    while unsettled.size:
        row, column = np.divmod(cells[unsettled], width)
        for row_key, column_key in zip(keys[::2], keys[1::2], strict=True):
            # Each hash is halved, so that the sum cannot overflow.
            row = (row + (mix(column ^ row_key) >> 1)) % height
            column = (column + (mix(row ^ column_key) >> 1)) % width
        cells[unsettled] = row * width + column
        unsettled = unsettled[cells[unsettled] >= count]
    return cells


def divide_up(total: int, size: int) -> int:
    """Division that rounds up, exact for integers of any size."""
    return -(-total // size)
