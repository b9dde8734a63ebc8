"""The tables of labels: each one's count and share in each split, and how unevenly they are spread."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from batchmill.cache.manifest import Manifest
from batchmill.kind.measures import LabelUse
from batchmill.report.survey import Tally

MOST_LABELS = 5_000  # with a row of their own; the rarer ones share one


@dataclass(frozen=True)
class Cell:
    count: int
    share: float


@dataclass(frozen=True)
class LabelRow:
    name: str
    cells: list[Cell]  # by split


@dataclass(frozen=True)
class LabelCount:
    name: str
    count: int


@dataclass(frozen=True)
class Balance:
    """Of one split."""

    split: str
    commonest: LabelCount
    rarest: LabelCount  # of those that occur
    used: int
    absent: int  # labels that only other splits have
    unlabelled: int  # samples, where each should have one label

    @property
    def ratio(self) -> float:
        return self.commonest.count / self.rarest.count


@dataclass(frozen=True)
class LabelTable:
    target: str  # empty unless there are several
    use: LabelUse
    rows: list[LabelRow]  # the most frequent first
    others: LabelRow | None  # all beyond `MOST_LABELS`, together
    balances: list[Balance]  # by split
    top_share: float  # which fills a bar


def label_tables(manifest: Manifest, tallies: Mapping[str, Tally]) -> Iterator[LabelTable]:
    labelled = {split: tally for split, tally in tallies.items() if tally.labels}
    if not labelled:
        return
    first = next(iter(labelled.values()))
    samples = {split: manifest.splits[split].samples for split in labelled}
    if not first.labels_by_target:
        yield _table("", first, {split: tally.labels for split, tally in labelled.items()}, samples)
    for target in first.labels_by_target:
        by_split = {split: tally.labels_by_target.get(target) for split, tally in labelled.items()}
        if counts_of := {split: counts for split, counts in by_split.items() if counts}:
            yield _table(target, first, counts_of, samples)


def _table(target: str, tally: Tally, counts_of: Mapping[str, Counter[int]], samples: Mapping[str, int]) -> LabelTable:
    """`tally` is that of any split with labels."""
    names, use = tally.label_names, tally.label_use
    overall = sum(counts_of.values(), Counter[int]())
    listed = {label for label, name in enumerate(names) if name not in tally.reserved_labels}
    labels = sorted(overall if target else {*overall, *listed})  # several targets share one list of names
    ranked = sorted(labels, key=lambda label: -overall[label])
    wholes = {split: samples[split] if use == "several" else counts.total() for split, counts in counts_of.items()}

    def row(name: str, own: Sequence[int]) -> LabelRow:
        sums = {split: sum(counts[label] for label in own) for split, counts in counts_of.items()}
        return LabelRow(name, [Cell(count, count / wholes[split]) for split, count in sums.items()])

    rows = [row(names[label], [label]) for label in ranked[:MOST_LABELS]]
    rarer = ranked[MOST_LABELS:]
    others = row(f"the other {len(rarer):,} together", rarer) if rarer else None
    balances = []
    for split, counts in counts_of.items():
        by_count = counts.most_common()
        commonest, rarest = (LabelCount(names[label], count) for label, count in (by_count[0], by_count[-1]))
        unlabelled = samples[split] - counts.total() if use == "one" else 0
        balances.append(Balance(split, commonest, rarest, len(counts), len(overall) - len(counts), unlabelled))
    top_share = max(cell.share for own in rows for cell in own.cells)
    return LabelTable(target, use, rows, others, balances, top_share)
