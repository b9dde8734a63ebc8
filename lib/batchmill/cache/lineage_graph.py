"""A cache's lineage as a graph, from input files through stages to the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from batchmill.cache.manifest import Manifest

NAMED_FILES = 3


@dataclass(frozen=True)
class Node:
    sort: Literal["input", "stage", "cache"]
    lines: list[str]
    parents: list[int]  # each stands before this node, and none lies behind another of them


def lineage_graph(manifest: Manifest) -> list[Node]:
    """Files that the same stages read share a node."""
    stages = manifest.lineage.stages
    reads = {stage.name: set(stage.reads) for stage in stages}
    groups: dict[tuple[str, ...], list[str]] = {}
    for file in manifest.lineage.inputs:
        groups.setdefault(tuple(name for name in reads if file.path in reads[name]), []).append(Path(file.path).name)
    nodes = [Node("input", _listed(names), []) for names in groups.values()]
    behind: list[set[int]] = [set() for _ in nodes]

    def add(sort: Literal["stage", "cache"], lines: list[str], needs: set[int]) -> None:
        indirect = set[int]().union(*(behind[need] for need in needs))
        nodes.append(Node(sort, lines, sorted(needs - indirect)))
        behind.append(needs | indirect)

    number_of = {stage.name: len(groups) + number for number, stage in enumerate(stages)}
    for stage in stages:
        files = {number for number, readers in enumerate(groups) if stage.name in readers}
        add("stage", [stage.name], files | {number_of[name] for name in stage.needs})
    add("cache", [manifest.name, manifest.digest[:12]], set(range(len(nodes))))
    return nodes


def _listed(names: list[str]) -> list[str]:
    return names if len(names) <= NAMED_FILES + 1 else [*names[:NAMED_FILES], f"and {len(names) - NAMED_FILES:,} more"]
