"""A mix's saved state. Like a loader's, it is the same on every rank."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from batchmill.errors import InputError, quoted
from batchmill.loading.mixing.schedule import MOST_PLACES, WHOLE_WEIGHT
from batchmill.loading.state import LARGEST_SEED, LARGEST_WINDOW, STREAMS_VERSION, Shuffle

SCHEDULE_VERSION = 1  # raise it when the same weights would give a place to another source
LARGEST_CURSOR = 2**62


class _Saved(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)


class SourceState(_Saved):
    digest: str
    cursor: int = Field(ge=0, le=LARGEST_CURSOR)  # the samples that it has given, in all epochs
    shuffle_window: int = Field(ge=1, le=LARGEST_WINDOW)  # its part of the loader's; the order of blocks depends on it


class Leg(_Saved):
    """A run of places with the same weights. An epoch has one, and one more each time it resumes with other weights."""

    places: int = Field(ge=1, le=MOST_PLACES)
    weights: dict[str, NonNegativeInt]


class MixState(_Saved):
    version: int
    schedule_version: int
    split: str
    length: int | None  # of a window, where the samples are windows
    seed: int = Field(ge=0, le=LARGEST_SEED)
    shuffle: Shuffle
    bucket: int = Field(ge=0, lt=2**63)
    epoch: int = Field(ge=0, le=LARGEST_SEED)
    cursor: int = Field(ge=0)
    sources: dict[str, SourceState]
    whole_epoch: Leg  # what the loader was asked for
    legs: list[Leg] = Field(min_length=1)  # of this epoch


def checked_state(given: object, own: MixState) -> MixState:
    """The state that a user gave, if it fits a loader whose own state is `own`."""
    state = _parsed(given)
    if state.split != own.split:
        raise InputError(f"the state is of split {quoted(state.split)}, and this loader reads `{own.split}`")
    if state.length != own.length:
        raise InputError(f"the state is of windows of `length` {state.length}, and this loader's is {own.length}")
    for name, source in state.sources.items():
        if name not in own.sources:
            raise InputError(
                f"the state has the source {quoted(name)}, and this mix has {', '.join(own.sources)}. "
                "To stop using a source, keep it in the mix with a weight of 0."
            )
        if source.digest != own.sources[name].digest:
            raise InputError(
                f"the state is of other data than version {own.sources[name].digest} of source `{name}`. "
                f"Open its own with `batchmill.open(path, digest={quoted(source.digest)})`."
            )
    for leg in state.legs:
        if not leg.weights.keys() <= state.sources.keys() or not 0 < sum(leg.weights.values()) < 2 * WHOLE_WEIGHT:
            raise InputError("the state has wrong `legs`: their weights do not fit its sources")
    places = sum(leg.places for leg in state.legs)
    if state.cursor > places:
        raise InputError(f"the state's `cursor` is {state.cursor:,}, and its epoch has {places:,} samples")
    return state


def _parsed(given: object) -> MixState:
    if not isinstance(given, Mapping) or "sources" not in given:
        raise InputError("the state should be what `state_dict` of a mix's loader gave")
    for key, own in (("version", STREAMS_VERSION), ("schedule_version", SCHEDULE_VERSION)):
        if given.get(key, own) != own:
            raise InputError(
                f"the state's `{key}` is {quoted(given[key])}, and this batchmill's is {own}. "
                "Resume with the batchmill that saved it, or start an epoch with `set_epoch`."
            )
    try:
        return MixState.model_validate(dict(given))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"the state has a wrong `{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None
