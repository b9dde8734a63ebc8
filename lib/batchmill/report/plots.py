"""The report's plots. Each is a `data:` address for an <img>, in which nothing can run or load."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from batchmill.cache.lineage_graph import Node
from batchmill.columns.arrays import Array
from batchmill.errors import printable
from batchmill.kind.shown import Picture
from batchmill.report.spread import Spread, shared_exponent

BINS = 40
LABEL_LETTERS = 28
TITLE_LETTERS = 44
PHONE_INCHES = 3.8  # a plot this wide fits a window of 400 pixels without shrinking
PICTURE_SIDE = 320
SPLIT_COLOURS = ("#1f6fb4", "#e07000", "#2a8f3c", "#c42b2b", "#8558b8", "#84564b", "#c9539f", "#11909e")
COLOURS = {"input": "#fdf0d5", "stage": "#e3eefb", "cache": "#d9f2df"}
_STYLE = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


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
        axes.set(xlabel=_short(title, TITLE_LETTERS), ylabel="share of the split")
        axes.xaxis.set_major_locator(
            MaxNLocator(7 if np.abs(edges).max() < 1e4 else 4, integer=whole_numbers, steps=[1, 2, 5, 10])
        )
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
        axes.ticklabel_format(axis="x", useOffset=False)

    return _svg(draw, width=PHONE_INCHES, height=2.2)


def lineage(nodes: Sequence[Node]) -> str:
    """The graph from top to bottom, with a centred row of nodes for each depth."""
    depths = _depths(nodes)
    rows: list[list[int]] = [[] for _ in range(max(depths) + 1)]
    for number, depth in enumerate(depths):
        rows[depth].append(number)
    points = {}
    for depth, row in enumerate(rows):
        for column, number in enumerate(row):
            points[number] = (column - (len(row) - 1) / 2, -depth)
    widest = max(map(len, rows))

    def draw(axes: Axes) -> None:
        for number, node in enumerate(nodes):
            box = {"boxstyle": "round,pad=0.4", "facecolor": COLOURS[node.sort], "edgecolor": "#8894a2"}
            axes.text(*points[number], "\n".join(map(_short, node.lines)), ha="center", va="center", bbox=box, size=8)
            for parent in node.parents:
                skips_a_row = depths[number] - depths[parent] > 1
                bend = 0.25 if skips_a_row else 0.0  # so as not to run through the boxes between
                line = {"arrowstyle": "-", "color": "#9aa5b1", "connectionstyle": f"arc3,rad={bend}"}
                axes.annotate("", points[number], points[parent], arrowprops=line, zorder=1)
        axes.set(xlim=(-widest / 2, widest / 2), ylim=(0.5 - len(rows), 0.5))
        axes.axis("off")

    return _svg(draw, width=1.8 * widest + 0.2, height=0.7 * len(rows))


def _depths(nodes: Sequence[Node]) -> list[int]:
    """A node lies just below its lowest parent, and an input just above the first stage that reads it."""
    depths: list[int] = []
    for node in nodes:
        depths.append(max((depths[parent] + 1 for parent in node.parents), default=0))
    for number, node in enumerate(nodes):
        if node.sort == "input":
            reader_depths = [depth for depth, reader in zip(depths, nodes, strict=True) if number in reader.parents]
            depths[number] = min(reader_depths) - 1
    return depths


def picture(shown: Picture) -> str:
    image = Image.fromarray(shown.pixels)
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return _address("image/jpeg", file)


def _short(text: str, most: int = LABEL_LETTERS) -> str:
    if len(text) > most:
        text = text[: most - 1] + "…"
    return printable(text).replace("\n", " ")


def _svg(draw: Callable[[Axes], None], width: float, height: float) -> str:
    """The size is in inches."""
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(file, format="svg", transparent=True)
    return _address("image/svg+xml", file)


def _address(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
