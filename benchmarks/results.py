"""What a section measures, and the ratios that follow from it."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

MB = 10**6


@dataclass(frozen=True)
class Turn:
    """One measurement of one side, which is batchmill or a peer."""

    value: float
    peak_mb: float


@dataclass(frozen=True)
class Figure:
    """One side's measure, in each of its turns."""

    side: str
    unit: str
    turns: Sequence[Turn]

    @property
    def values(self) -> list[float]:
        return [turn.value for turn in self.turns]

    @property
    def peak_mb(self) -> float:
        return max(turn.peak_mb for turn in self.turns)


def figure_of(side: str, unit: str, values: Iterable[float]) -> Figure:
    """For values whose memory was not watched."""
    return Figure(side, unit, [Turn(value, 0) for value in values])


@dataclass(frozen=True)
class Target:
    relation: Literal["at least", "over", "at most"]
    bound: float

    def is_met(self, ratio: float) -> bool:
        outcomes = {"at least": ratio >= self.bound, "over": ratio > self.bound, "at most": ratio <= self.bound}
        return outcomes[self.relation]


AHEAD = Target("over", 1)


@dataclass(frozen=True)
class Ratio:
    title: str
    values: Sequence[float]
    target: Target | None

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        return "met" if self.target.is_met(self.median) else "MISSED"


@dataclass(frozen=True)
class Result:
    work: str  # what was measured, in words
    figures: Sequence[Figure] = ()
    ratios: Sequence[Ratio] = ()


def ratio(title: str, above: Figure, below: Figure, target: Target | None = None) -> Ratio:
    """Divide turn by turn, so that a slow minute weighs on both sides. A single turn is set against all others."""
    tops, bottoms = above.values, below.values
    if 1 in (len(tops), len(bottoms)):
        return Ratio(title, [top / bottom for top in tops for bottom in bottoms], target)
    return Ratio(title, [top / bottom for top, bottom in zip(tops, bottoms, strict=True)], target)


class DisagreementError(Exception):
    """The sides did not do the same work, so their times mean nothing."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise DisagreementError(otherwise)


def require_same(what: str, by_side: dict[str, object]) -> None:
    require(len(set(by_side.values())) == 1, f"the sides' {what} differ: {by_side}")
