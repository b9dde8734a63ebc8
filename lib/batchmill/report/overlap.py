"""Identical samples in two splits. Fingerprints wait in files, so that memory does not follow the cache's size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from batchmill.columns.arrays import Array, Ragged, run_indices
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix

PILE_SAMPLES = 2_000_000


@dataclass(frozen=True)
class Overlap:
    """`count` samples of `second` are also in `first`."""

    first: str
    second: str
    count: int
    example: tuple[int, int]  # its positions in both


class Piles:
    """Equal fingerprints land in the same pile, and one pile is in memory at a time."""

    def __init__(self, folder: Path, splits: Sequence[str], samples: int) -> None:
        self._folder, self._splits, self._count = folder, list(splits), samples // PILE_SAMPLES + 1

    def add(self, split: str, fingerprints: Array, positions: Array) -> None:
        pile_of = fingerprints % self._count
        for pile in np.unique(pile_of).tolist():
            with self._path(split, pile).open("ab") as file:
                np.stack([fingerprints, positions], 1)[pile_of == pile].tofile(file)

    def overlaps(self) -> list[Overlap]:
        found = []
        for first, second in combinations(self._splits, 2):
            count, examples = 0, []
            for pile in range(self._count):
                (known, places), (others, positions) = self._read(first, pile), self._read(second, pile)
                if len(shared := np.flatnonzero(np.isin(others, known))):
                    count += len(shared)
                    examples.append((int(places[(known == others[shared[0]]).argmax()]), int(positions[shared[0]])))
            if count:
                found.append(Overlap(first, second, count, min(examples, key=lambda example: example[1])))
        return found

    def _read(self, split: str, pile: int) -> Array:
        path = self._path(split, pile)
        return (np.fromfile(path, np.int64) if path.exists() else np.empty(0, np.int64)).reshape(-1, 2).T

    def _path(self, split: str, pile: int) -> Path:
        return self._folder / f"{self._splits.index(split)}-{pile}"


def fingerprints(inputs: Sequence[Array | Ragged], count: int) -> Array:
    """An int64 for each sample. It does not depend on how narrow the integers are."""
    total = np.zeros(count, np.int64)
    for column in inputs:
        rows = column if isinstance(column, Ragged) else Ragged.from_lengths(column, np.ones(count, np.int64))
        width = int(np.prod(rows.values.shape[1:]))
        values, lengths = rows.values.ravel(), rows.lengths * width
        numbers = values.astype(np.float64).view(np.int64) if values.dtype.kind == "f" else values.astype(np.int64)
        places = run_indices(np.ones(count, np.int64), lengths)
        sums = np.append(0, mix(mix(numbers ^ key_of("value")) + places * GOLDEN_STEP).cumsum())
        total = mix(total + np.diff(sums[rows.offsets * width]))
    return total
