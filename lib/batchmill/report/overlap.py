"""Finding the samples that are in two splits, by fingerprints of their inputs and of their texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array

PILE_SAMPLES = 1_000_000  # on average, at most
MOST_TWINS = 1_000  # that are kept of one pair of splits

# `input` stands for what the model reads, and `whole` for that together with the text. `slot` is as in `Spot`.
RECORD = np.dtype([("input", np.int64), ("whole", np.int64), ("row", np.int64), ("slot", np.int64)])


class Spot(NamedTuple):
    """Where a sample lies in its split's table."""

    row: int
    slot: int  # its place among the documents of a packed row; else 0


class Twins(NamedTuple):
    in_second: Spot
    in_first: Spot  # the earliest, if there are several


@dataclass(frozen=True)
class Matches:
    count: int = 0
    twins: Sequence[Twins] = ()  # the first `MOST_TWINS`, in the order of the second split

    def joined(self, other: "Matches") -> "Matches":
        return Matches(self.count + other.count, sorted([*self.twins, *other.twins])[:MOST_TWINS])


@dataclass(frozen=True)
class Overlap:
    """The samples of split `second` that are also in split `first`."""

    first: str
    second: str
    shared: Matches
    alike: Matches  # others, whose text differs though the model reads the same


class Piles:
    """Records, sorted into files so that memory does not grow with the cache.

    Equal inputs land in the same pile, so the splits are compared one pile at a time.
    """

    def __init__(self, folder: Path, splits: Sequence[str], samples: int) -> None:
        self._folder = folder
        self._splits = list(splits)
        self._pile_count = samples // PILE_SAMPLES + 1

    def add(self, split: str, records: Array) -> None:
        """A split's records come in the order of its rows."""
        pile_of_sample = records["input"] % self._pile_count
        for pile in np.unique(pile_of_sample).tolist():
            with self._path(split, pile).open("ab") as file:
                records[pile_of_sample == pile].tofile(file)

    def overlaps(self) -> list[Overlap]:
        compared = [self._overlap(first, second) for first, second in combinations(self._splits, 2)]
        return [overlap for overlap in compared if overlap.shared.count or overlap.alike.count]

    def _overlap(self, first: str, second: str) -> Overlap:
        shared, alike = Matches(), Matches()
        for pile in range(self._pile_count):
            known, records = self._read(first, pile), self._read(second, pile)
            is_shared = np.isin(records["whole"], known["whole"])
            is_alike = np.isin(records["input"], known["input"]) & ~is_shared
            shared = shared.joined(_matches(known, records[is_shared], "whole"))
            alike = alike.joined(_matches(known, records[is_alike], "input"))
        return Overlap(first, second, shared, alike)

    def _read(self, split: str, pile: int) -> Array:
        path = self._path(split, pile)
        return np.fromfile(path, RECORD) if path.exists() else np.empty(0, RECORD)

    def _path(self, split: str, pile: int) -> Path:
        return self._folder / f"{self._splits.index(split)}-{pile}"


def _matches(known: Array, found: Array, field: str) -> Matches:
    """Each of the `found` records equals a `known` one in this field."""
    listed = found[:MOST_TWINS]
    candidates = known[np.isin(known[field], listed[field])]
    values, earliest = np.unique(candidates[field], return_index=True)
    partners = candidates[earliest[values.searchsorted(listed[field])]]
    return Matches(len(found), list(map(Twins, _spots(listed), _spots(partners))))


def _spots(records: Array) -> list[Spot]:
    return list(map(Spot, records["row"].tolist(), records["slot"].tolist()))
