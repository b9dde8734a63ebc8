"""Plots as addresses for an <img>, in which nothing can run or load."""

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

BINS, LABELS, LABEL_LETTERS, PICTURE_SIDE = 40, 20, 28, 320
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
    low, high = (pick(value for counts in counts_of.values() for value in counts) for pick in (min, max))
    step = (high - low) // BINS + 1
    edges = np.arange(low - step, high + 2 * step + 1, step) - 0.5

    def draw(axes: Axes) -> None:
        for number, counts in enumerate(counts_of.values()):
            heights, _ = np.histogram(list(counts), edges, weights=list(counts.values()))
            axes.stairs(heights / counts.total(), edges, fill=True, alpha=0.45, color=f"C{number}")
        axes.set(xlabel=_short(title, 60), ylabel="share")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(axes.patches, list(map(_short, counts_of)), frameon=False)

    return _svg(draw, 4.6, 2.5)


def label_shares(names: Sequence[str], counts_of: Mapping[str, Counter[int]]) -> str:
    """Of the most frequent labels."""
    shown = [label for label, _ in sum(counts_of.values(), Counter[int]()).most_common(LABELS)]
    height = 0.8 / len(counts_of)

    def draw(axes: Axes) -> None:
        bars = [
            axes.barh(np.arange(len(shown)) + number * height, [own[label] / own.total() for label in shown], height)
            for number, own in enumerate(counts_of.values())
        ]
        axes.set_yticks(np.arange(len(shown)) + 0.4 - height / 2, [_short(names[label]) for label in shown])
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(bars, list(map(_short, counts_of)), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))

    return _svg(draw, 7, 0.7 + len(shown) * (0.12 + 0.1 * len(counts_of)))


def lineage(nodes: Sequence[Node]) -> str:
    """Top to bottom, with each input just above the first stage that reads it."""
    depths: list[int] = []
    for node in nodes:
        depths.append(max((depths[parent] + 1 for parent in node.parents), default=0))
    for number in (number for number, node in enumerate(nodes) if node.sort == "input"):
        depths[number] = min(depth for depth, node in zip(depths, nodes, strict=True) if number in node.parents) - 1
    rows = [[number for number, own in enumerate(depths) if own == depth] for depth in range(max(depths) + 1)]
    places = {
        number: (at - (len(row) - 1) / 2, -depth) for depth, row in enumerate(rows) for at, number in enumerate(row)
    }
    width = max(map(len, rows))

    def draw(axes: Axes) -> None:
        for number, node in enumerate(nodes):
            box = {"boxstyle": "round,pad=0.4", "facecolor": COLOURS[node.sort], "edgecolor": "#8894a2"}
            axes.text(*places[number], "\n".join(map(_short, node.lines)), ha="center", va="center", bbox=box, size=8)
            for parent in node.parents:
                bend = 0.25 * (depths[number] - depths[parent] > 1)  # so as not to run through the boxes between
                line = {"arrowstyle": "-", "color": "#9aa5b1", "connectionstyle": f"arc3,rad={bend}"}
                axes.annotate("", places[number], places[parent], arrowprops=line, zorder=1)
        axes.set(xlim=(-width / 2, width / 2), ylim=(0.5 - len(rows), 0.5))
        axes.axis("off")

    return _svg(draw, 1.8 * width + 0.4, 0.7 * len(rows))


def picture(shown: Picture) -> str:
    (image := Image.fromarray(shown.pixels)).thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return _address("image/jpeg", file)


def _short(text: str, most: int = LABEL_LETTERS) -> str:
    return printable(text if len(text) <= most else text[: most - 1] + "…").replace("\n", " ")


def _svg(draw: Callable[[Axes], None], width: float, height: float) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(file := io.BytesIO(), format="svg")
    return _address("image/svg+xml", file)


def _address(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
