"""A cache's lineage as a graph, from input files through stages to the cache."""

from dataclasses import dataclass
from typing import Literal

from batchmill.cache.ancestry import Ancestry
from batchmill.cache.input_folders import above_common_folder, by_folder
from batchmill.cache.manifest import InputRecord, Lineage, Manifest
from batchmill.errors import counted

MOST_LINES = 4  # in a node of inputs
SHOWN_DIGITS = 12  # of the cache's digest

Sort = Literal["input", "stage", "cache"]


@dataclass(frozen=True)
class Node:
    sort: Sort
    lines: list[str]  # its label
    parents: list[int]  # indices of earlier nodes, without those that another parent already depends on


def lineage_graph(manifest: Manifest) -> list[Node]:
    """The inputs, then the stages, then the cache. Files that the same stages read share a node."""
    graph = _Graph()
    readers_of_node = {}
    for readers, records in _inputs_by_readers(manifest.lineage).items():
        readers_of_node[graph.add("input", _label(records), set())] = readers

    node_of_stage: dict[str, int] = {}
    for stage in manifest.lineage.stages:
        inputs = {node for node, readers in readers_of_node.items() if stage.name in readers}
        earlier_stages = {node_of_stage[name] for name in stage.needs}
        node_of_stage[stage.name] = graph.add("stage", [stage.name], inputs | earlier_stages)

    everything = set(range(len(graph.nodes)))
    graph.add("cache", [manifest.name, manifest.digest[:SHOWN_DIGITS]], everything)
    return graph.nodes


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._ancestry: Ancestry[int] = Ancestry()

    def add(self, sort: Sort, lines: list[str], needs: set[int]) -> int:
        """Gives the new node's index."""
        index = len(self.nodes)
        self.nodes.append(Node(sort, lines, self._ancestry.add(index, sorted(needs))))
        return index


def readers_by_input(lineage: Lineage) -> dict[str, tuple[str, ...]]:
    """The names of the stages that read each input, by its path."""
    readers: dict[str, tuple[str, ...]] = {record.path: () for record in lineage.inputs}
    for stage in lineage.stages:
        for path in readers.keys() & stage.reads:
            readers[path] += (stage.name,)
    return readers


def _inputs_by_readers(lineage: Lineage) -> dict[tuple[str, ...], list[InputRecord]]:
    readers = readers_by_input(lineage)
    groups: dict[tuple[str, ...], list[InputRecord]] = {}
    for record in lineage.inputs:
        groups.setdefault(readers[record.path], []).append(record)
    return groups


def _label(inputs: list[InputRecord]) -> list[str]:
    """A few inputs are named, each with its folder. More are counted by folder."""
    if len(inputs) <= MOST_LINES:
        above = above_common_folder([record.path for record in inputs])
        return [record.path.removeprefix(above) for record in inputs]
    folders = by_folder(inputs, MOST_LINES)
    above = above_common_folder([folder.path for folder in folders])
    return [f"{folder.path.removeprefix(above)} ({counted(len(folder.inputs), 'input')})" for folder in folders]
