"""Leaving out the edges of a graph that other edges imply, so that a drawing of it can be read."""

from collections.abc import Collection
from typing import Generic, TypeVar

Key = TypeVar("Key")


class Ancestry(Generic[Key]):
    """Nodes are added after all that they need."""

    def __init__(self) -> None:
        self._ancestors: dict[Key, set[Key]] = {}

    def add(self, node: Key, needs: Collection[Key]) -> list[Key]:
        """Gives those of its needs that it does not also need by way of another."""
        indirect: set[Key] = set()
        for need in needs:
            indirect |= self._ancestors[need]
        self._ancestors[node] = indirect.union(needs)
        return [need for need in needs if need not in indirect]
