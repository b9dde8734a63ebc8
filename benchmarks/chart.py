"""One picture of the ratios."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.report import number
from benchmarks.results import Ratio

COLOURS = {"met": "#4c9f70", "MISSED": "#d9603b", "": "#a0a8b0"}
TARGET_MARK = {"marker": "D", "color": "black", "markersize": 5, "linestyle": ""}


def draw(ratios: Sequence[Ratio], caption: str, path: Path) -> None:
    costs = [ratio for ratio in ratios if ratio.target and ratio.target.relation == "at most"]
    speeds = [ratio for ratio in ratios if ratio not in costs]
    groups = {"Higher is better": speeds, "Lower is better": costs}
    panels = {title: group for title, group in groups.items() if group}
    figure = Figure(figsize=(9, 1 + 0.6 * len(panels) + 0.3 * len(ratios)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=[len(group) for group in panels.values()])
    for axes, (title, group) in zip(grid[:, 0], panels.items(), strict=True):
        _panel(axes, title, group)
    legend = [Patch(color=colour, label=verdict.lower() or "no target") for verdict, colour in COLOURS.items()]
    legend += [Line2D([], [], label="target", **TARGET_MARK), Line2D([], [], color="black", label="lowest to highest")]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.suptitle(caption, fontsize=10)
    figure.savefig(path, dpi=130)


def _panel(axes: Axes, title: str, ratios: Sequence[Ratio]) -> None:
    """Bars start at 1, where the two sides are equal."""
    for row, ratio in enumerate(ratios):
        axes.barh(row, ratio.median - 1, left=1, height=0.65, color=COLOURS[ratio.verdict])
        axes.plot([min(ratio.values), max(ratio.values)], [row, row], color="black", linewidth=1)
        if ratio.target:
            axes.plot(ratio.target.bound, row, **TARGET_MARK)
        axes.text(1.01, row, f"{number(ratio.median)}x", va="center", transform=axes.get_yaxis_transform())
    axes.use_sticky_edges = False
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(ratios)), [ratio.title for ratio in ratios])
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
