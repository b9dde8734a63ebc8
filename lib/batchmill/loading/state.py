"""A loader's saved state. It is the same on every rank, and loads with any number of ranks and any batch size."""

from collections.abc import Mapping
from typing import Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from batchmill.errors import InputError, quoted

STREAMS_VERSION = 2  # raise it when the same seed would give another order or other draws
LARGEST_SEED = 2**64 - 1  # and the largest epoch
DEFAULT_WINDOW = 1 << 30
LARGEST_WINDOW = 2**62
BLOCKS: Final = "blocks"

Shuffle = bool | Literal["blocks"]


class State(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    version: int = STREAMS_VERSION
    digest: str
    split: str
    seed: int = Field(ge=0, le=LARGEST_SEED)
    shuffle: Shuffle
    bucket: int = Field(ge=0, lt=2**63)  # samples in a group of like length in this epoch; 0 without bucketing
    epoch: int = Field(0, ge=0, le=LARGEST_SEED)
    cursor: int = Field(0, ge=0)  # places of the epoch's order that all ranks together have handed out
    shuffle_window: int | None = Field(None, ge=1, le=LARGEST_WINDOW)  # only in block order

    def __setstate__(self, state: dict[str, Any]) -> None:
        state["__dict__"].setdefault("shuffle_window", None)  # released pickles lack it
        super().__setstate__(state)

    def saved(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class WindowState(State):
    """Of a loader whose samples are windows. The cursor means nothing at another length."""

    length: int


def checked_state(given: Mapping[str, object], own: State, samples: int) -> State:
    """The state that a user gave, if it fits the loader. That has the state `own` and a split of `samples` samples."""
    state = _parsed(given)
    if state.digest != own.digest:
        raise InputError(
            f"the state is of other data than this cache's version {own.digest}. "
            f"Open its own with `batchmill.open(path, digest={quoted(state.digest)})`."
        )
    if state.split != own.split:
        raise InputError(f"the state is of split {quoted(state.split)}, and this loader reads `{own.split}`")
    if isinstance(own, WindowState):
        length = given.get("length")
        if length != own.length:
            raise InputError(
                f"the state is of windows of `length` {quoted(length)}, and this loader's is {own.length}. "
                "Give the loader that length, or start an epoch with `set_epoch`."
            )
        state = WindowState(**dict(state), length=own.length)
    if state.cursor > samples:
        raise InputError(f"the state's `cursor` is {state.cursor:,}, and split `{own.split}` has {samples:,} samples")
    return state


def _parsed(given: object) -> State:
    if not isinstance(given, Mapping):
        raise InputError("the state should be what `state_dict` gave")
    if given.get("version", STREAMS_VERSION) != STREAMS_VERSION:
        raise InputError(
            f"the state has random streams of version {quoted(given['version'])}, and this batchmill has version "
            f"{STREAMS_VERSION}. Resume with the batchmill that saved it, or start an epoch with `set_epoch`."
        )
    if missing := set(State.model_fields) - {"shuffle_window"} - set(given):
        raise InputError(f"the state should be what `state_dict` gave; it lacks `{min(missing)}`")
    try:
        state = State.model_validate(dict(given))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"the state has a wrong `{first['loc'][0]}`: {first['msg']}") from None
    if (state.shuffle == BLOCKS) != bool(state.shuffle_window):
        raise InputError('the state should have a `shuffle_window` if its `shuffle` is "blocks", and only then')
    return state
