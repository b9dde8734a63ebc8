"""Histograms with a colour for each split."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from batchmill.columns.arrays import Array
from batchmill.report.drawing import short, svg
from batchmill.report.spread import Spread, shared_exponent

BINS = 40
TITLE_LETTERS = 44
PHONE_INCHES = 3.8  # a plot this wide fits a window of 400 pixels without shrinking
SPLIT_COLOURS = ("#1f6fb4", "#e07000", "#2a8f3c", "#c42b2b", "#8558b8", "#84564b", "#c9539f", "#11909e")


def size_histogram(title: str, counts_of: Mapping[str, Counter[int]], colours: Mapping[str, str]) -> str:
    """`counts_of` says, for each split, how often each size occurs."""
    sizes = [size for counts in counts_of.values() for size in counts]
    low, high = min(sizes), max(sizes)
    bin_width = (high - low) // BINS + 1
    # The edges lie between whole numbers, and leave an empty bin at either end.
    edges = np.arange(low - bin_width, high + 2 * bin_width + 1, bin_width) - 0.5
    heights = {split: np.histogram(list(own), edges, weights=list(own.values()))[0] for split, own in counts_of.items()}
    return _histogram(title, edges, heights, colours, whole_numbers=True)


def number_histogram(title: str, spreads: Mapping[str, Spread], colours: Mapping[str, str]) -> str:
    values = {value for spread in spreads.values() for value in (spread.least, spread.most)}
    if len(values) == 1:  # its bin would be too narrow to draw
        (value,) = values
        edges = value + max(abs(value) / 100, 1) * np.array([-1.5, -0.5, 0.5, 1.5])
        return _histogram(title, edges, dict.fromkeys(spreads, np.array([0, 1, 0])), colours)
    exponent = shared_exponent(list(spreads.values()))
    bins_of = {split: spread.merged(exponent) for split, spread in spreads.items()}
    bins = range(min(map(min, bins_of.values())) - 1, max(map(max, bins_of.values())) + 2)
    edges = np.ldexp(np.arange(bins.start, bins.stop + 1.0), exponent)
    heights = {split: np.array([own[number] for number in bins]) for split, own in bins_of.items()}
    return _histogram(title, edges, heights, colours)


def _histogram(
    title: str, edges: Array, heights: Mapping[str, Array], colours: Mapping[str, str], whole_numbers: bool = False
) -> str:
    """It has no legend, since the table beside it has the splits' colours."""

    def draw(axes: Axes) -> None:
        for split, counts in heights.items():
            shares = counts / counts.sum()
            axes.stairs(shares, edges, fill=True, alpha=0.25, color=colours[split])
            axes.stairs(shares, edges, color=colours[split])
        axes.set(xlabel=short(title, TITLE_LETTERS), ylabel="share of the split")
        axes.xaxis.set_major_locator(
            MaxNLocator(7 if np.abs(edges).max() < 1e4 else 4, integer=whole_numbers, steps=[1, 2, 5, 10])
        )
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
        axes.ticklabel_format(axis="x", useOffset=False)

    return svg(draw, width=PHONE_INCHES, height=2.2)
