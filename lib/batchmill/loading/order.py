"""The order of an epoch: which sample stands at each place. It is computed on demand, and never held as a whole."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, narrow, run_indices
from batchmill.loading.blocks import Blocks
from batchmill.loading.lanes import Lanes, Visits
from batchmill.loading.permutation import shuffled
from batchmill.loading.state import State
from batchmill.ops.hashing import key_of, mix

POOL_GROUPS = 50  # more would save hardly more padding, and make a batch's members more alike
LEAST_IN_STRAND = 4  # of a group's samples; with fewer, the strands' lengths would agree too poorly


class _Pool(NamedTuple):
    number: int
    positions: Array  # before bucketing
    by_length: Array  # indices of `positions`
    group_order: Array


class Order:
    """With bucketing, the order is cut into pools. A pool is sorted by length and cut into groups, which are shuffled.

    A group has `state.bucket` samples, which is one batch for every rank. In block order, a pool is sorted as several
    *strands*, each of every nth place, so that samples stay with the ranks that read their lanes.
    """

    def __init__(
        self, count: int, state: State, lengths: Callable[[Array], Array | None], blocks: Blocks | None = None
    ) -> None:
        """Only block order needs `blocks`. If they all fit its window, it is the full shuffle."""
        self.count = count
        self.state = state
        self.lanes: Lanes | None = None
        if blocks and state.shuffle_window and blocks.sizes.sum() > state.shuffle_window:
            self.lanes = Lanes(blocks, state.shuffle_window, state.seed, state.epoch)
        self._lengths = lengths
        self._strands = math.gcd(self.lanes.count, state.bucket) if self.lanes else 1
        while self._strands > 1 and state.bucket < LEAST_IN_STRAND * self._strands:
            self._strands //= 2
        # A state's `bucket` may be so large that the pool's size would overflow an int64.
        self._pool_size = min(POOL_GROUPS * state.bucket, count)
        self._latest: dict[int, _Pool] = {}  # by strand; places are asked for in turn

    def at(self, places: Array) -> Array:
        """The position of the sample at each of these places."""
        if not self.state.bucket:
            return self._before_bucketing(places)
        pool_numbers, places_in_pool = np.divmod(places, self._pool_size)
        run_starts = np.flatnonzero(np.diff(pool_numbers, prepend=-1))  # a run of places lies in one pool
        runs = zip(pool_numbers[run_starts].tolist(), np.split(places_in_pool, run_starts[1:]), strict=True)
        return np.concatenate([self._in_pool(number, run) for number, run in runs])

    def visits(self, blocks: Blocks, place: int, stride: int) -> Visits:
        """The parts that this place and every `stride`th one after it need. It may name some that they do not."""
        if self.lanes:
            visits = self.lanes.visits(place, math.gcd(stride, self._strands) if self.state.bucket else stride)
        else:
            visits = self._visits_without_lanes(blocks)
        if self.state.bucket:  # a sample may move anywhere within its pool
            size = self._pool_size
            visits = Visits(visits.parts, visits.firsts // size * size, -(-visits.stops // size) * size)
        return Visits(*(field[visits.stops > place] for field in visits))

    def _visits_without_lanes(self, blocks: Blocks) -> Visits:
        firsts, stops = blocks.positions(blocks.starts[:-1]), blocks.positions(blocks.starts[1:] - 1) + 1
        visits = Visits(blocks.parts, firsts, stops)
        if blocks.last_parts is not None:
            further = blocks.last_parts - blocks.parts
            reached = Visits(run_indices(blocks.parts + 1, further), stops.repeat(further) - 1, stops.repeat(further))
            visits = Visits(*map(np.concatenate, zip(visits, reached, strict=True)))
        if self.state.shuffle:
            return Visits(visits.parts, np.zeros_like(visits.parts), np.full_like(visits.parts, self.count))
        return visits

    def _before_bucketing(self, places: Array) -> Array:
        if self.lanes:
            return self.lanes.at(places)
        if not self.state.shuffle:
            return places
        return shuffled(places, self.count, self.state.seed, self.state.epoch)

    def _in_pool(self, number: int, places: Array) -> Array:
        in_strand, strands = np.divmod(places, self._strands)
        wanted = np.flatnonzero(np.bincount(strands)).tolist()
        self._sort_pools(
            number, [own for own in wanted if own not in self._latest or self._latest[own].number != number]
        )
        positions = np.empty_like(places)
        for strand in wanted:
            own = strands == strand
            positions[own] = self._picked(self._latest[strand], in_strand[own])
        return positions

    def _picked(self, pool: _Pool, places: Array) -> Array:
        size = min(self.state.bucket // self._strands, self.count)
        is_sorted = places < len(pool.by_length)
        groups, in_group = np.divmod(places[is_sorted], size)
        indices = places.copy()
        indices[is_sorted] = pool.by_length[pool.group_order[groups] * size + in_group]
        return pool.positions[indices]

    def _sort_pools(self, number: int, strands: list[int]) -> None:
        if not strands:
            return
        state = self.state
        first = number * self._pool_size
        stop = min(first + self._pool_size, self.count)
        places = [np.arange(first + strand, stop, self._strands) for strand in strands]
        positions = self._before_bucketing(np.concatenate(places))
        lengths = self._lengths(positions)

        # A short last group is left out of the sorting, or it would take the longest samples in every epoch.
        groups = 0 if lengths is None else (stop - first) // state.bucket
        group_order = np.arange(groups)
        if state.shuffle:
            group_order = mix(group_order ^ key_of("groups", state.seed, state.epoch, number)).argsort()
        sorted_count = groups * state.bucket // self._strands
        start = 0
        for strand, count in zip(strands, map(len, places), strict=True):
            own_lengths = positions[:0] if lengths is None else lengths[start : start + sorted_count]
            by_length = narrow(own_lengths).argsort(kind="stable")  # for narrow integers, this is a radix sort
            self._latest[strand] = _Pool(number, positions[start : start + count], by_length, group_order)
            start += count
