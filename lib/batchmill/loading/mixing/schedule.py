"""Which source stands at each place. It is computed from the place, and never stored.

The sources are the leaves of a Huffman tree, and each fork deals its places to its two branches. A fork that rounds
is off by half a sample at most, and a leaf inherits that error in proportion to its part of the branch. Towards the
root, a Huffman tree's weights grow at least as the Fibonacci numbers do, so a leaf is off by less than 1.7 samples.

Plain rounding repeats itself: of two equal sources on two ranks, each rank would see only one. So a hash moves the
point at which a fork rounds up, as far as `MOST_ERROR` allows.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix

MOST_ERROR = 1.98  # in samples; what is left of 2 covers the rounding of weights to whole numbers
MOST_PLACES = 2**48
WHOLE_WEIGHT = 2**58  # what the weights may add up to, roughly


class Turns(NamedTuple):
    """The places that fall to one source."""

    source: int
    indices: Array  # among the places that were asked for
    earlier: Array  # for each, how many places the source has had before it


@dataclass(frozen=True)
class _Leaf:
    weight: int
    source: int


@dataclass(frozen=True)
class _Fork:
    weight: int
    light: "_Leaf | _Fork"
    heavy: "_Leaf | _Fork"
    key: int


class Schedule:
    """After as many places as the weights add up to, each source has had exactly its weight."""

    def __init__(self, weights: Sequence[int]) -> None:
        self._sources = len(weights)
        self._root = _huffman_tree(weights)
        self._margin = 1 - MOST_ERROR / max(_inherited_error(self._root, 0), 1)

    def counts(self, places: Array) -> Array:
        """[places, sources]: how many of the places before each one a source has."""
        counts = np.zeros((len(places), self._sources), np.int64)
        waiting = [(self._root, places)]
        while waiting:
            node, own = waiting.pop()
            if isinstance(node, _Leaf):
                counts[:, node.source] = own
                continue
            light = self._light_among(node, own)
            waiting += [(node.light, light), (node.heavy, own - light)]
        return counts

    def deal(self, places: Array) -> list[Turns]:
        """An item for each source that has any of these places."""
        dealt = []
        waiting = [(self._root, np.arange(len(places)), places)]
        while waiting:
            node, indices, own = waiting.pop()
            if not len(own):
                continue
            if isinstance(node, _Leaf):
                dealt.append(Turns(node.source, indices, own))
                continue
            before, after = self._light_around(node, own)
            is_light = after > before
            light, heavy = np.flatnonzero(is_light), np.flatnonzero(~is_light)
            waiting += [
                (node.light, indices[light], before[light]),
                (node.heavy, indices[heavy], (own - before)[heavy]),
            ]
        return dealt

    def _light_among(self, fork: _Fork, places: Array) -> Array:
        """How many of a fork's first places its light branch has."""
        return self._rounded(fork, *_scaled(places, fork.light.weight, fork.weight))

    def _light_around(self, fork: _Fork, places: Array) -> tuple[Array, Array]:
        """`_light_among` for these places, and for the ones after them."""
        whole, rest = _scaled(places, fork.light.weight, fork.weight)
        next_rest = rest + fork.light.weight
        carries = next_rest >= fork.weight
        next_whole = np.where(carries, whole + 1, whole)
        next_rest = np.where(carries, next_rest - fork.weight, next_rest)
        return self._rounded(fork, whole, rest), self._rounded(fork, next_whole, next_rest)

    def _rounded(self, fork: _Fork, whole: Array, rest: Array) -> Array:
        # Thresholds keep half of the light weight from both ends, or one place could round up twice.
        lowest = max(fork.light.weight // 2, int(self._margin * fork.weight)) + 1
        fractions = (mix(whole * GOLDEN_STEP + fork.key) & (2**32 - 1)) / 2**32
        thresholds = (fractions * fork.weight).astype(np.int64) + 1
        return np.where(rest >= thresholds.clip(lowest, fork.weight - lowest + 1), whole + 1, whole)


def _huffman_tree(weights: Sequence[int]) -> _Leaf | _Fork:
    # The number in the middle settles ties.
    heap: list[tuple[int, int, _Leaf | _Fork]] = [
        (weight, source, _Leaf(weight, source)) for source, weight in enumerate(weights) if weight
    ]
    heapq.heapify(heap)
    for number in range(len(weights), len(weights) + len(heap) - 1):
        light, heavy = heapq.heappop(heap)[2], heapq.heappop(heap)[2]
        fork = _Fork(light.weight + heavy.weight, light, heavy, key_of("mix", number))
        heapq.heappush(heap, (fork.weight, number, fork))
    return heap[0][2]


def _inherited_error(node: _Leaf | _Fork, error: float) -> float:
    """How far any leaf below could be off, if this node were off by `error` and each fork by a whole sample."""
    if isinstance(node, _Leaf):
        return error
    return max(_inherited_error(branch, 1 + error * branch.weight / node.weight) for branch in (node.light, node.heavy))


def _scaled(places: Array, above: int, below: int) -> tuple[Array, Array]:
    """The quotient and remainder of `places * above / below`, exact although the product may overflow."""
    guess = (places * (above / below)).astype(np.int64)
    left_over = places * above - guess * below  # both products wrap around, and their small difference is right
    correction = left_over // below
    return guess + correction, left_over - correction * below
