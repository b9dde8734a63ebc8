"""The order of a mix's epoch: which sample of which source stands at each place."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.loading.mixing.collation import MixedCollator, Picks, groups_of
from batchmill.loading.mixing.course import cursors_at, schedule_of
from batchmill.loading.mixing.state import Leg, MixState
from batchmill.loading.order import Order, shuffled
from batchmill.loading.state import State


class MixedOrder:
    def __init__(self, state: MixState, collator: MixedCollator) -> None:
        """The state's sources and the collator's are both sorted by name."""
        self._state = state
        self._collator = collator
        self._numbers = {name: number for number, name in enumerate(sorted(state.sources))}
        self._leg_starts = np.cumsum([0, *(leg.places for leg in state.legs[:-1])])
        self._cursors = [cursors_at(state, start) for start in self._leg_starts.tolist()]
        self._pools = [self._pools_of(leg, cursors) for leg, cursors in zip(state.legs, self._cursors, strict=True)]

    def at(self, places: Array) -> Picks:
        picks = Picks.empty(len(places))
        for number, rows in groups_of(self._leg_starts.searchsorted(places, side="right") - 1):
            in_leg = self._pools[number].at(places[rows] - self._leg_starts[number])
            picks[rows] = self._scheduled(self._state.legs[number], self._cursors[number], in_leg)
        return picks

    def _pools_of(self, leg: Leg, cursors: Mapping[str, int]) -> Order:
        """With bucketing, it moves a leg's places about within their pools."""
        state = self._state
        settings = State(
            digest="", split=state.split, seed=state.seed, shuffle=state.shuffle, bucket=state.bucket, epoch=state.epoch
        )
        return _Pools(leg.places, settings, partial(self._lengths, leg, cursors))

    def _lengths(self, leg: Leg, cursors: Mapping[str, int], places: Array) -> Array:
        return self._collator.lengths(self._scheduled(leg, cursors, places))

    def _scheduled(self, leg: Leg, cursors: Mapping[str, int], places: Array) -> Picks:
        names = sorted(leg.weights)
        picks = Picks.empty(len(places))
        for turns in schedule_of(leg).deal(places):
            name = names[turns.source]
            source = self._numbers[name]
            passes, in_pass = np.divmod(turns.earlier + cursors[name], self._collator.collators[source].samples)
            picks.sources[turns.indices] = source
            picks.epochs[turns.indices] = passes
            for epoch, rows in groups_of(passes):
                picks.positions[turns.indices[rows]] = self._positions(name, epoch, in_pass[rows])
        return picks

    def _positions(self, name: str, epoch: int, places: Array) -> Array:
        """A source's pass has the order of that epoch of its own loader."""
        if not self._state.shuffle:
            return places
        return shuffled(places, self._collator.collators[self._numbers[name]].samples, self._state.seed, epoch)


class _Pools(Order):
    """The sources are shuffled already, and shuffling the places would spoil their shares."""

    def _before_bucketing(self, places: Array) -> Array:
        return places
