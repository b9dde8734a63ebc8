"""Finding identical samples in two splits, by a fingerprint of each sample's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Ragged, run_indices
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix

PILE_SAMPLES = 2_000_000  # on average, at most


class Twins(NamedTuple):
    """The positions of one sample in two splits."""

    in_first: int
    in_second: int


@dataclass(frozen=True)
class Overlap:
    """`count` samples of split `second` are also in split `first`."""

    first: str
    second: str
    count: int
    example: Twins


class Piles:
    """Fingerprints, sorted into files so that memory does not grow with the cache.

    Equal fingerprints land in the same pile, so the splits are compared one pile at a time.
    """

    def __init__(self, folder: Path, splits: Sequence[str], samples: int) -> None:
        self._folder = folder
        self._splits = list(splits)
        self._pile_count = samples // PILE_SAMPLES + 1

    def add(self, split: str, fingerprints: Array, positions: Array) -> None:
        pile_of_sample = fingerprints % self._pile_count
        for pile in np.unique(pile_of_sample).tolist():
            with self._path(split, pile).open("ab") as file:
                np.stack([fingerprints, positions], 1)[pile_of_sample == pile].tofile(file)

    def overlaps(self) -> list[Overlap]:
        compared = [self._overlap(first, second) for first, second in combinations(self._splits, 2)]
        return [overlap for overlap in compared if overlap]

    def _overlap(self, first: str, second: str) -> Overlap | None:
        count = 0
        examples = []
        for pile in range(self._pile_count):
            first_prints, first_positions = self._read(first, pile)
            second_prints, second_positions = self._read(second, pile)
            shared = np.flatnonzero(np.isin(second_prints, first_prints))
            if len(shared):
                count += len(shared)
                twin = (first_prints == second_prints[shared[0]]).argmax()
                examples.append(Twins(int(first_positions[twin]), int(second_positions[shared[0]])))
        if not count:
            return None
        return Overlap(first, second, count, min(examples, key=lambda twins: twins.in_second))

    def _read(self, split: str, pile: int) -> Array:
        """[2, samples]: the fingerprints, and the positions."""
        path = self._path(split, pile)
        pairs = np.fromfile(path, np.int64) if path.exists() else np.empty(0, np.int64)
        return pairs.reshape(-1, 2).T

    def _path(self, split: str, pile: int) -> Path:
        return self._folder / f"{self._splits.index(split)}-{pile}"


def fingerprints(inputs: Sequence[Array | Ragged], count: int) -> Array:
    """An int64 for each of `count` samples. It does not depend on how narrow the integers are."""
    total = np.zeros(count, np.int64)
    for column in inputs:
        rows = column if isinstance(column, Ragged) else Ragged.from_lengths(column, np.ones(count, np.int64))
        total = mix(total + _row_hashes(rows))
    return total


def _row_hashes(rows: Ragged) -> Array:
    """For each row, the sum of a hash of each of its numbers together with that number's place."""
    numbers_per_value = int(np.prod(rows.values.shape[1:]))
    values = rows.values.ravel()
    numbers = values.astype(np.float64).view(np.int64) if values.dtype.kind == "f" else values.astype(np.int64)
    places = run_indices(np.ones(len(rows), np.int64), rows.lengths * numbers_per_value)
    hashes = mix(mix(numbers ^ key_of("value")) + places * GOLDEN_STEP)
    running_sums = np.append(0, hashes.cumsum())
    row_sums: Array = np.diff(running_sums[rows.offsets * numbers_per_value])
    return row_sums
