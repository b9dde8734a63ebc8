"""The order of an epoch: one permutation, computed from the place in it and never held in memory."""

import math
from collections.abc import Callable

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.loading.state import State
from batchmill.ops.hashing import key_of, mix

ROUNDS = 12  # small splits need this many to reach each order about equally often
POOL_GROUPS = 50  # more would save hardly more padding, and make a batch's members more alike


class Order:
    """With bucketing, each pool of places is sorted by length and cut into groups, which are then shuffled."""

    def __init__(self, count: int, state: State, lengths: Callable[[Array], Array | None]) -> None:
        self._count, self._state, self._lengths = count, state, lengths
        self._last_pool: tuple[int, Array] = -1, np.empty(0)

    def at(self, places: Array) -> Array:
        if not self._state.bucket:
            return self._unsorted(places)
        pools, within = np.divmod(places, min(POOL_GROUPS * self._state.bucket, self._count))
        runs = np.flatnonzero(np.diff(pools, prepend=-1))
        return np.concatenate(
            [self._pool(int(pools[at]))[own] for at, own in zip(runs, np.split(within, runs[1:]), strict=True)]
        )

    def _unsorted(self, places: Array) -> Array:
        return shuffled(places, self._count, self._state.seed, self._state.epoch) if self._state.shuffle else places

    def _pool(self, number: int) -> Array:
        if self._last_pool[0] != number:
            state, size = self._state, POOL_GROUPS * self._state.bucket
            samples = self._unsorted(np.arange(number * size, min((number + 1) * size, self._count)))
            if (lengths := self._lengths(samples)) is not None:
                # A short last group is left out of the sorting, or it would take the longest samples in every epoch.
                groups = len(samples) // state.bucket
                whole = samples[: groups * state.bucket]
                whole[:] = whole[lengths[: len(whole)].argsort(kind="stable")]
                if state.shuffle and groups:
                    turns = mix(np.arange(groups) ^ key_of("groups", state.seed, state.epoch, number)).argsort()
                    whole[:] = whole.reshape(groups, -1)[turns].ravel()
            self._last_pool = number, samples
        return self._last_pool[1]


def shuffled(places: Array, count: int, seed: int, epoch: int) -> Array:
    """The sample at each place of a permutation of `count` samples.

    A Feistel network permutes the cells of a near-square grid. A cell past the last sample is permuted again.
    """
    width = math.isqrt(count - 1) + 1
    height = -(-count // width)
    keys = [key_of("order", seed, epoch, number) for number in range(ROUNDS)]
    cells = places.copy()
    walking = np.arange(len(cells))
    while walking.size:
        row, column = np.divmod(cells[walking], width)
        for row_key, column_key in zip(keys[::2], keys[1::2], strict=True):
            row = (row + (mix(column ^ row_key) >> 1)) % height
            column = (column + (mix(row ^ column_key) >> 1)) % width
        cells[walking] = row * width + column
        walking = walking[cells[walking] >= count]
    return cells
