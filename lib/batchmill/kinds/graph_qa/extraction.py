"""A knowledge graph in sparse rows, and the two searches that cut a subgraph out of it.

Each search takes one choice at a time, so memory follows the graph's size and never the number of questions.
"""

from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, run_indices


class Matrix(NamedTuple):
    """A graph's edges as a record holds them. Among n nodes, an edge's row is relation * n + head."""

    row: Array
    col: Array


def concept_rows(heads: Array, relations: Array, tails: Array, concepts: int) -> Columns:
    """A row for each concept, from triples without loops.

    `neighbours` lists all of a concept's. A triple itself is stored once, at the end that has fewer neighbours, so
    that finding the edges of a subgraph never walks through a hub's. `others` has its other end, and `codes` has twice
    its relation, plus one if it is stored at its tail.
    """
    heads, relations, tails = (ids.astype(np.int64) for ids in (heads, relations, tails))
    pairs = np.sort(np.concatenate([heads * concepts + tails, tails * concepts + heads]))
    owners, neighbours = np.divmod(pairs[_starts_run(pairs)], concepts)
    degrees = np.bincount(owners, minlength=concepts)

    is_at_tail = degrees[tails] < degrees[heads]
    pairs = np.where(is_at_tail, tails * concepts + heads, heads * concepts + tails)
    codes = np.where(is_at_tail, 2 * relations + 1, 2 * relations)
    order = np.lexsort([codes, pairs])
    distinct = order[_starts_run(pairs[order]) | _starts_run(codes[order])]
    owners, others = np.divmod(pairs[distinct], concepts)
    counts = np.bincount(owners, minlength=concepts)
    return {
        "neighbours": Ragged.from_lengths(neighbours, degrees),
        "others": Ragged.from_lengths(others, counts),
        "codes": Ragged.from_lengths(codes[distinct], counts),
    }


def _starts_run(values: Array) -> Array:
    """Whether each value differs from the one before it."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


class KnowledgeGraph:
    """It searches the result of `concept_rows`. It has scratch space, so each thread needs its own."""

    def __init__(self, columns: Columns) -> None:
        self._neighbours: Ragged = columns["neighbours"]
        self._others: Ragged = columns["others"]
        self._codes: Array = columns["codes"].values
        self._is_node = np.zeros(len(self._others), bool)  # all false between two searches
        self._positions = np.zeros(len(self._others), np.int32)

    def nodes(self, mentioned: Array) -> Array:
        """These distinct concepts, and then by id every other that is a neighbour of two of them."""
        if len(mentioned) < 2:
            return mentioned.astype(np.int32)
        values, offsets = self._neighbours.values, self._neighbours.offsets
        rows = map(slice, offsets[mentioned].tolist(), offsets[1:][mentioned].tolist())
        reached = np.concatenate([values[row] for row in rows], dtype=np.int32, casting="unsafe")
        reached.sort()
        repeats = reached[1:][reached[1:] == reached[:-1]]
        self._is_node[mentioned] = True
        shared = repeats[_starts_run(repeats) & ~self._is_node.take(repeats)]
        self._is_node[mentioned] = False
        return np.concatenate([mentioned, shared], dtype=np.int32, casting="unsafe")

    def edges(self, nodes: Array) -> Matrix:
        """All triples between these concepts, sorted by relation, head and tail."""
        count = len(nodes)
        nodes = nodes.astype(np.intp)
        starts = self._others.offsets[nodes]
        lengths = self._others.offsets[1:][nodes] - starts
        places = run_indices(starts, lengths)
        others = self._others.values.take(places)
        self._is_node[nodes] = True
        inside = np.flatnonzero(self._is_node.take(others))
        self._is_node[nodes] = False

        positions = np.arange(count)
        self._positions[nodes] = positions
        here = positions.repeat(lengths).take(inside)
        there = self._positions.take(others.take(inside))
        codes = self._codes.take(places.take(inside)).astype(np.int64)
        is_at_tail = codes & 1
        rows = (codes >> 1) * count + np.where(is_at_tail, there, here)
        entries = (rows << 32) | np.where(is_at_tail, here, there)  # one number, so that one sort orders both
        entries.sort()
        return Matrix(entries >> 32, entries.astype(np.int32))
