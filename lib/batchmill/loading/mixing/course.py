"""How many samples each source has given, in any epoch and at any place.

A source's *cursor* counts its samples since epoch 0. Divided by the source's size, it gives the pass and the place in
that pass. Every whole epoch follows the same schedule, so the cursors of any epoch follow from those of one.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from batchmill.errors import InputError
from batchmill.loading.mixing.schedule import Schedule
from batchmill.loading.mixing.state import LARGEST_CURSOR, Leg, MixState, SourceState
from batchmill.loading.order import POOL_GROUPS
from batchmill.loading.permutation import divide_up


def schedule_of(leg: Leg) -> Schedule:
    """Its sources are numbered as in `sorted(leg.weights)`."""
    return _schedule(tuple(leg.weights[name] for name in sorted(leg.weights)))


@lru_cache(maxsize=16)
def _schedule(weights: tuple[int, ...]) -> Schedule:
    return Schedule(weights)


def leg_counts(leg: Leg, places: int) -> dict[str, int]:
    (counts,) = schedule_of(leg).counts(np.array([places])).tolist()
    return dict(zip(sorted(leg.weights), counts, strict=True))


def places_of(state: MixState) -> int:
    """The length of the state's epoch."""
    return sum(leg.places for leg in state.legs)


def cursors_at(state: MixState, place: int) -> dict[str, int]:
    """Each source's cursor at another place of the state's epoch."""
    if place == state.cursor:
        return {name: source.cursor for name, source in state.sources.items()}
    now, then = _given_before(state, state.cursor), _given_before(state, place)
    return {name: source.cursor - now[name] + then[name] for name, source in state.sources.items()}


def at_place(state: MixState, place: int) -> MixState:
    return state.model_copy(update={"cursor": place, "sources": _with_cursors(state, cursors_at(state, place))})


def at_epoch(state: MixState, epoch: int) -> MixState:
    """The start of an epoch. If that is the state's own, it begins as it did before."""
    if epoch == state.epoch:
        return at_place(state, 0)
    if epoch > state.epoch:
        known, whole_epochs = cursors_at(state, places_of(state)), epoch - state.epoch - 1
    else:
        known, whole_epochs = cursors_at(state, 0), epoch - state.epoch
    whole = state.whole_epoch
    counts = leg_counts(whole, whole.places)
    cursors = {name: max(known[name] + whole_epochs * counts[name], 0) for name in state.sources}
    if max(cursors.values()) > LARGEST_CURSOR:
        raise InputError(f"`epoch` is {epoch:,}, by which a source would have given over 2**62 samples")
    update = {"epoch": epoch, "cursor": 0, "legs": [whole], "sources": _with_cursors(state, cursors)}
    return state.model_copy(update=update)


def resumed(saved: MixState, own: MixState, sizes: Mapping[str, int], each_once: bool) -> MixState:
    """The saved state, going on with the sources and weights of a loader whose first state was `own`."""
    if min(cursors_at(saved, 0).values()) < 0:
        raise InputError("the state's cursors are lower than what its sources have given in its epoch")
    if saved.whole_epoch == own.whole_epoch:
        return saved
    sources = {name: saved.sources.get(name) or source for name, source in own.sources.items()}
    state = saved.model_copy(update={"sources": sources, "whole_epoch": own.whole_epoch})
    legs = _legs_begun(state)
    turning_place = sum(leg.places for leg in legs)
    weights, places = own.whole_epoch.weights, own.whole_epoch.places - turning_place
    if each_once:
        weights = _rest_of_passes(state, turning_place, sizes)
        places = sum(weights.values())
    if places > 0:
        legs.append(Leg(places=places, weights=weights))
    return state.model_copy(update={"legs": legs})


def _legs_begun(state: MixState) -> list[Leg]:
    """The legs up to the cursor. Bucketing hands out a pool's samples in another order, so a pool is finished first."""
    pool_size = POOL_GROUPS * state.bucket or 1
    legs = []
    left = state.cursor
    for leg in state.legs:
        if left > 0:
            legs.append(Leg(places=min(divide_up(left, pool_size) * pool_size, leg.places), weights=leg.weights))
        left -= leg.places
    return legs


def _rest_of_passes(state: MixState, place: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """What each source lacks of its current pass. One that has given nothing in this epoch owes a whole pass."""
    given = _given_before(state, place)
    rests = {name: -cursor % sizes[name] for name, cursor in cursors_at(state, place).items()}
    return {name: rest if rest or given[name] else sizes[name] for name, rest in rests.items()}


def _given_before(state: MixState, place: int) -> dict[str, int]:
    """In this epoch."""
    given = dict.fromkeys(state.sources, 0)
    for leg in state.legs:
        if place > 0:
            for name, count in leg_counts(leg, min(place, leg.places)).items():
                given[name] += count
        place -= leg.places
    return given


def _with_cursors(state: MixState, cursors: Mapping[str, int]) -> dict[str, SourceState]:
    return {name: source.model_copy(update={"cursor": cursors[name]}) for name, source in state.sources.items()}
