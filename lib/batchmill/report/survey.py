"""Counting over every sample of a cache, a block at a time."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchmill.cache.origins import stored_text_hashes
from batchmill.columns.arrays import Array, run_indices
from batchmill.kind import KindContents
from batchmill.kind.fingerprints import fingerprints
from batchmill.kind.measures import LabelUse, Measures
from batchmill.report.overlap import RECORD, Overlap, Piles
from batchmill.report.spread import Spread

BLOCK_BYTES = 1 << 20  # as stored; hashing widens a value to some 40 bytes
MOST_BLOCK_SAMPLES = 1 << 16


@dataclass
class Tally:
    """The `Measures` of one split, added up. Each counter says how often a value occurs."""

    sizes: dict[str, Counter[int]] = field(default_factory=dict)
    limits: dict[str, int | None] = field(default_factory=dict)
    labels: Counter[int] = field(default_factory=Counter)
    labels_by_target: dict[str, Counter[int]] = field(default_factory=dict)
    label_names: Sequence[str] = ()
    label_use: LabelUse = "one"
    reserved_labels: Sequence[str] = ()
    numbers: dict[str, Spread] = field(default_factory=dict)
    tokens: int = 0
    unknown: int = 0
    may_have_unknown: bool = False
    documents: int = 0  # in packed rows
    lacks_text_hashes: bool = False  # so only its ids can be compared with another split's

    def add(self, measures: Measures) -> None:
        for title, sizes in measures.sizes.items():
            self.sizes.setdefault(title, Counter()).update(_counted(sizes.values))
            self.limits[title] = sizes.limit
        if measures.labels is not None:
            self.labels.update(_counted(measures.labels[measures.labels >= 0]))
            self.label_names, self.label_use = measures.label_names, measures.label_use
            self.reserved_labels = measures.reserved_labels
        for target, labels in measures.labels_by_target.items():
            self.labels_by_target.setdefault(target, Counter()).update(_counted(labels[labels >= 0]))
        for target, values in measures.numbers.items():
            self.numbers.setdefault(target, Spread()).add(values)
        if measures.tokens is not None:
            self.tokens += measures.tokens.size
            if measures.unknown_id is not None:
                self.unknown += int((measures.tokens == measures.unknown_id).sum())
                self.may_have_unknown = True
        if measures.documents is not None:
            self.documents += int(measures.documents.sum())

    def at_limit(self, title: str) -> int:
        """How many of these sizes were cut, or just fit."""
        limit = self.limits[title]
        return sum(count for size, count in self.sizes[title].items() if size >= limit) if limit else 0


class Survey(NamedTuple):
    tallies: dict[str, Tally]  # by split
    overlaps: list[Overlap]


def survey(contents: KindContents) -> Survey:
    splits = contents.manifest.splits
    tallies = {name: Tally() for name in splits}
    with tempfile.TemporaryDirectory() as folder:
        piles = Piles(Path(folder), list(splits), sum(split.samples for split in splits.values()))
        for name, tally in tallies.items():
            for block in _blocks(contents, name):
                rows = np.arange(block.start, block.stop)
                measures = contents.kind.measure(contents, name, rows)
                tally.add(measures)
                if len(splits) > 1 and measures.inputs:
                    hashes = stored_text_hashes(contents.data_of, splits[name].origins, block.start, block.stop)
                    tally.lacks_text_hashes = hashes is None and tally.tokens > 0
                    piles.add(name, _records(measures, rows, hashes))
        return Survey(tallies, piles.overlaps())


def _blocks(contents: KindContents, split: str) -> Iterator[range]:
    table = contents.table(split)
    fitting = BLOCK_BYTES * len(table) // max(table.nbytes, 1)
    block_size = min(fitting + 1, MOST_BLOCK_SAMPLES)
    for start in range(0, len(table), block_size):
        yield range(start, min(start + block_size, len(table)))


def _records(measures: Measures, rows: Array, text_hashes: Array | None) -> Array:
    """One for each row, or for each document in packed rows."""
    counts = np.ones_like(rows) if measures.documents is None else measures.documents.astype(np.int64)
    records = np.empty(counts.sum(), RECORD)
    records["input"] = fingerprints(measures.inputs, len(records))
    records["whole"] = records["input"] if text_hashes is None else records["input"] ^ text_hashes
    records["row"] = rows.repeat(counts)
    records["slot"] = run_indices(np.zeros_like(counts), counts)
    return records


def _counted(values: Array) -> dict[int, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))
