"""Counting over every sample of a cache, a block at a time."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures
from batchmill.report.overlap import Overlap, Piles, fingerprints

BLOCK_BYTES = 1 << 20  # as stored; hashing widens a value to some 40 bytes
MOST_BLOCK_SAMPLES = 1 << 16


@dataclass
class Tally:
    """The `Measures` of one split, added up. Each counter says how often a value occurs."""

    sizes: dict[str, Counter[int]] = field(default_factory=dict)
    limits: dict[str, int | None] = field(default_factory=dict)
    labels: Counter[int] = field(default_factory=Counter)
    label_names: Sequence[str] = ()
    tokens: int = 0
    unknown: int = 0

    def add(self, measures: Measures) -> None:
        for title, sizes in measures.sizes.items():
            self.sizes.setdefault(title, Counter()).update(_counted(sizes.values))
            self.limits[title] = sizes.limit
        if measures.labels is not None:
            self.labels.update(_counted(measures.labels[measures.labels >= 0]))
            self.label_names = measures.label_names
        if measures.tokens is not None and measures.unknown_id is not None:
            self.tokens += measures.tokens.size
            self.unknown += int((measures.tokens == measures.unknown_id).sum())


class Survey(NamedTuple):
    tallies: dict[str, Tally]  # by split
    overlaps: list[Overlap]


def survey(contents: KindContents) -> Survey:
    splits = contents.manifest.splits
    tallies = {name: Tally() for name in splits}
    with tempfile.TemporaryDirectory() as folder:
        piles = Piles(Path(folder), list(splits), sum(split.samples for split in splits.values()))
        for name, tally in tallies.items():
            for positions in _blocks(contents, name):
                measures = contents.kind.measure(contents, name, positions)
                tally.add(measures)
                if len(splits) > 1 and measures.inputs:
                    piles.add(name, fingerprints(measures.inputs, len(positions)), positions)
        return Survey(tallies, piles.overlaps())


def _blocks(contents: KindContents, split: str) -> Iterator[Array]:
    table = contents.table(split)
    fitting = BLOCK_BYTES * len(table) // max(table.nbytes, 1)
    block_size = min(fitting + 1, MOST_BLOCK_SAMPLES)
    for start in range(0, len(table), block_size):
        yield np.arange(start, min(start + block_size, len(table)))


def _counted(values: Array) -> dict[int, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))
