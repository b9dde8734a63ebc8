"""The diagram from a cache's inputs through its stages."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from batchmill.cache.lineage_graph import Node
from batchmill.report.drawing import short, svg

COLOURS = {"input": "#fdf0d5", "stage": "#e3eefb", "cache": "#d9f2df"}


def lineage_diagram(nodes: Sequence[Node]) -> str:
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
            axes.text(*points[number], "\n".join(map(short, node.lines)), ha="center", va="center", bbox=box, size=8)
            for parent in node.parents:
                skips_a_row = depths[number] - depths[parent] > 1
                bend = 0.25 if skips_a_row else 0.0  # so as not to run through the boxes between
                line = {"arrowstyle": "-", "color": "#9aa5b1", "connectionstyle": f"arc3,rad={bend}"}
                axes.annotate("", points[number], points[parent], arrowprops=line, zorder=1)
        axes.set(xlim=(-widest / 2, widest / 2), ylim=(0.5 - len(rows), 0.5))
        axes.axis("off")

    return svg(draw, width=1.8 * widest + 0.2, height=0.7 * len(rows))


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
