"""The order of an epoch: one permutation, computed from the place in it and never held in memory."""

import math

import numpy as np

from batchmill.cache.columns import Array
from batchmill.ops.mixing import key_of, mix

ROUNDS = 12  # small splits need this many to reach each order about equally often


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
