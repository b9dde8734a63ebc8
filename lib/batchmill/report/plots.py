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
from batchmill.errors import printable
from batchmill.kind.shown import Picture

BINS = 40
SHOWN_LABELS = 20
LABEL_LETTERS = 28
TITLE_LETTERS = 60
BARS_HEIGHT = 0.8  # of one label's bars together, where labels lie 1 apart
PICTURE_SIDE = 320
COLOURS = {"input": "#fdf0d5", "stage": "#e3eefb", "cache": "#d9f2df"}
_STYLE = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def histogram(title: str, counts_of: Mapping[str, Counter[int]]) -> str:
    """`counts_of` says, for each split, how often each size occurs."""
    sizes = [size for counts in counts_of.values() for size in counts]
    low, high = min(sizes), max(sizes)
    bin_width = (high - low) // BINS + 1
    # The edges lie between whole numbers, and leave an empty bin at either end.
    edges = np.arange(low - bin_width, high + 2 * bin_width + 1, bin_width) - 0.5

    def draw(axes: Axes) -> None:
        for number, counts in enumerate(counts_of.values()):
            heights, _ = np.histogram(list(counts), edges, weights=list(counts.values()))
            axes.stairs(heights / counts.total(), edges, fill=True, alpha=0.45, color=f"C{number}")
        axes.set(xlabel=_short(title, TITLE_LETTERS), ylabel="share")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(axes.patches, list(map(_short, counts_of)), frameon=False)

    return _svg(draw, width=4.6, height=2.5)


def label_shares(names: Sequence[str], counts_of: Mapping[str, Counter[int]]) -> str:
    """Each of the most frequent labels gets a bar for its share of each split."""
    overall = sum(counts_of.values(), Counter[int]())
    shown = [label for label, _ in overall.most_common(SHOWN_LABELS)]
    rows = np.arange(len(shown))
    bar_height = BARS_HEIGHT / len(counts_of)

    def draw(axes: Axes) -> None:
        bars = []
        for number, counts in enumerate(counts_of.values()):
            shares = [counts[label] / counts.total() for label in shown]
            bars.append(axes.barh(rows + number * bar_height, shares, bar_height))
        middles = rows + BARS_HEIGHT / 2 - bar_height / 2
        axes.set_yticks(middles, [_short(names[label]) for label in shown])
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(bars, list(map(_short, counts_of)), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))

    inches_per_label = 0.12 + 0.1 * len(counts_of)
    return _svg(draw, width=7, height=0.7 + len(shown) * inches_per_label)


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

    return _svg(draw, width=1.8 * widest + 0.4, height=0.7 * len(rows))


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
        figure.savefig(file, format="svg")
    return _address("image/svg+xml", file)


def _address(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
