"""A cache's lineage as a graph, from input files through stages to the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from batchmill.cache.manifest import Lineage, Manifest

NAMED_FILES = 3  # in a node of many files; the others are only counted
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
    for readers, file_names in _files_by_readers(manifest.lineage).items():
        readers_of_node[graph.add("input", _shortened(file_names), set())] = readers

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
        self._ancestors: list[set[int]] = []

    def add(self, sort: Sort, lines: list[str], needs: set[int]) -> int:
        """Gives the new node's index. It gets no edge from a node that it also needs by way of another."""
        indirect: set[int] = set()
        for need in needs:
            indirect |= self._ancestors[need]
        self.nodes.append(Node(sort, lines, sorted(needs - indirect)))
        self._ancestors.append(needs | indirect)
        return len(self.nodes) - 1


def _files_by_readers(lineage: Lineage) -> dict[tuple[str, ...], list[str]]:
    """The names of the input files, grouped by the names of the stages that read them."""
    paths_of_stage = {stage.name: set(stage.reads) for stage in lineage.stages}
    groups: dict[tuple[str, ...], list[str]] = {}
    for file in lineage.inputs:
        readers = tuple(stage for stage, paths in paths_of_stage.items() if file.path in paths)
        groups.setdefault(readers, []).append(Path(file.path).name)
    return groups


def _shortened(names: list[str]) -> list[str]:
    if len(names) <= NAMED_FILES + 1:  # "and 1 more" would save no line
        return names
    return [*names[:NAMED_FILES], f"and {len(names) - NAMED_FILES:,} more"]
