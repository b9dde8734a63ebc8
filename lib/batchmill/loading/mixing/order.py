"""The order of a mix's epoch: which sample of which source stands at each place."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.loading.mixing.collation import MixedCollator, Picks, groups_of
from batchmill.loading.mixing.course import cursors_at, places_of, schedule_of
from batchmill.loading.mixing.state import Leg, MixState
from batchmill.loading.order import POOL_GROUPS, Order
from batchmill.loading.state import BLOCKS, State


class MixedOrder:
    def __init__(self, state: MixState, collator: MixedCollator) -> None:
        """The state's sources and the collator's are both sorted by name."""
        self._state = state
        self._collator = collator
        self.places = places_of(state)
        self._names = sorted(state.sources)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._latest_passes: dict[int, Order] = {}  # by source
        self._leg_starts = np.cumsum([0, *(leg.places for leg in state.legs[:-1])])
        self._cursors = [cursors_at(state, start) for start in self._leg_starts.tolist()]
        self._pools = [self._pools_of(leg, cursors) for leg, cursors in zip(state.legs, self._cursors, strict=True)]

    def at(self, places: Array) -> Picks:
        picks = Picks.empty(len(places))
        for number, rows in groups_of(self._leg_starts.searchsorted(places, side="right") - 1):
            in_leg = self._pools[number].at(places[rows] - self._leg_starts[number])
            picks[rows] = self._scheduled(self._state.legs[number], self._cursors[number], in_leg)
        return picks

    def of_pass(self, source: int, epoch: int) -> Order:
        """A source's pass has the order of that epoch of its own loader."""
        latest = self._latest_passes.get(source)
        if latest is None or latest.state.epoch != epoch:
            state = self._state
            own = state.sources[self._names[source]]
            settings = State(
                digest=own.digest,
                split=state.split,
                seed=state.seed,
                shuffle=state.shuffle,
                shuffle_window=own.shuffle_window if state.shuffle == BLOCKS else None,
                bucket=0,
                epoch=epoch,
            )
            latest = self._latest_passes[source] = self._collator.collators[source].order(settings)
        return latest

    def served_before(self, places: Array) -> Array:
        """[places, sources]: the cursors below which every sample stands before the place.

        With bucketing, those are the cursors at the start of the place's pool.
        """
        cursors = np.tile([self._cursors[0][name] for name in self._names], (len(places), 1))
        for leg, start in zip(self._state.legs, self._leg_starts, strict=True):
            pool_size = min(POOL_GROUPS * self._state.bucket, leg.places) or 1
            in_leg = (places - start).clip(0, leg.places)
            in_whole_pools = np.where(in_leg == leg.places, in_leg, in_leg - in_leg % pool_size)
            sources = [self._numbers[name] for name in sorted(leg.weights)]
            cursors[:, sources] += schedule_of(leg).counts(in_whole_pools)
        return cursors

    def _pools_of(self, leg: Leg, cursors: Mapping[str, int]) -> Order:
        """With bucketing, it moves a leg's places about within their pools."""
        state = self._state
        settings = State(
            digest="",
            split=state.split,
            seed=state.seed,
            shuffle=bool(state.shuffle),
            bucket=state.bucket,
            epoch=state.epoch,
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
                picks.positions[turns.indices[rows]] = self.of_pass(source, epoch).at(in_pass[rows])
        return picks


class _Pools(Order):
    """The sources are shuffled already, and shuffling the places would spoil their shares."""

    def _before_bucketing(self, places: Array) -> Array:
        return places
