"""Sizes and numeric targets, each with its histogram and a row of figures for every split."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from batchmill.report import histograms
from batchmill.report.survey import Tally


@dataclass(frozen=True)
class Figures:
    split: str
    values: list[int | str]


@dataclass(frozen=True)
class Distribution:
    title: str
    plot: str
    headings: list[str]
    rows: list[Figures]


def size_distributions(tallies: Mapping[str, Tally], colours: Mapping[str, str]) -> Iterator[Distribution]:
    for title in dict.fromkeys(title for tally in tallies.values() for title in tally.sizes):
        counts_of = {split: tally.sizes[title] for split, tally in tallies.items() if tally.sizes.get(title)}
        if not counts_of:
            continue
        headings = ["least", "median", "99%", "most"]
        if limit := tallies[next(iter(counts_of))].limits[title]:
            headings.append(f"at the limit of {limit:,}")
        rows = [_size_figures(split, tallies[split], title) for split in counts_of]
        yield Distribution(title, histograms.size_histogram(title, counts_of, colours), headings, rows)


def _size_figures(split: str, tally: Tally, title: str) -> Figures:
    counts = tally.sizes[title]
    sizes, frequencies = np.array(sorted(counts.items())).T
    percentile_ranks = np.array([0.5, 0.99]) * counts.total()
    median, high = sizes[frequencies.cumsum().searchsorted(percentile_ranks)].tolist()
    values: list[int | str] = [min(counts), median, high, max(counts)]
    if tally.limits[title]:
        values.append(share(tally.at_limit(title) / counts.total()))
    return Figures(split, values)


def target_distributions(tallies: Mapping[str, Tally], colours: Mapping[str, str]) -> Iterator[Distribution]:
    for target in dict.fromkeys(target for tally in tallies.values() for target in tally.numbers):
        by_split = {split: tally.numbers.get(target) for split, tally in tallies.items()}
        if spreads := {split: spread for split, spread in by_split.items() if spread and spread.bins}:
            rows = [
                Figures(split, [own.bins.total(), *map(_number, (own.least, own.mean, own.most))])
                for split, own in spreads.items()
            ]
            plot = histograms.number_histogram(target, spreads, colours)
            yield Distribution(target, plot, ["values", "least", "mean", "most"], rows)


def share(fraction: float) -> str:
    """Only nothing is 0%, and only all is 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:,.5g}"
