"""Letting sides take turns: A B C, A B C, A B C."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from benchmarks.processes import cpu_seconds, new_side
from benchmarks.results import Figure, Turn
from benchmarks.settings import Settings

Batch = Mapping[str, Any]
Epochs = Callable[[int], Iterable[Batch]]  # an epoch's batches, by its number
Opener = Callable[[], Epochs]  # sets a loader up, in the side's own process

_opened: list[Epochs] = []  # in a side's process, its loader
_epoch_numbers = count()


class Race(NamedTuple):
    figures: list[Figure]
    summaries: dict[str, Any]  # by side, of its first epoch


def take_turns(
    sides: Mapping[str, Callable[[], Turn]], unit: str, turns: int, budget: float = math.inf
) -> list[Figure]:
    """Two rounds are always taken. A further one is left out if it would end after `budget` seconds."""
    taken: dict[str, list[Turn]] = {name: [] for name in sides}
    start = time.monotonic()
    for done in range(1, turns + 1):
        for name, side in sides.items():
            taken[name].append(side())
        seconds_per_round = (time.monotonic() - start) / done
        if done >= 2 and seconds_per_round * (done + 1) > budget:
            break
    return [Figure(name, unit, measured) for name, measured in taken.items()]


def race_loaders(
    openers: Mapping[str, Opener],
    summarise: Callable[[Iterable[Batch]], Any],
    work: float,
    unit: str,
    settings: Settings,
) -> Race:
    """Time each side's loader. An epoch counts as `work` units. The first is a warm-up, and is only summarised."""
    with ExitStack() as stack:
        sides = {name: stack.enter_context(new_side()) for name in openers}
        summaries = {name: side.call(_warm_up, openers[name], summarise) for name, side in sides.items()}
        timed = {name: partial(side.measure, _rate, work, settings.turn_seconds) for name, side in sides.items()}
        return Race(take_turns(timed, unit, settings.turns), summaries)


def _warm_up(opener: Opener, summarise: Callable[[Iterable[Batch]], Any]) -> Any:
    epochs = opener()
    _opened.append(epochs)
    return summarise(epochs(next(_epoch_numbers)))


def _rate(work: float, least_seconds: float) -> float:
    start = cpu_seconds()
    done = 0.0
    while (seconds := cpu_seconds() - start) < least_seconds:
        drain(_opened[0](next(_epoch_numbers)))
        done += work
    return done / seconds


def drain(batches: Iterable[Batch]) -> None:
    for _ in batches:
        pass
