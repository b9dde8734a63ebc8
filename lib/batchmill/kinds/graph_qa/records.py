"""A table of nodes as the records of a graph file, for `encode` and the export."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.kinds.graph_qa.extraction import KnowledgeGraph
from batchmill.kinds.graph_qa.raw_graphs import CONTEXT_CONCEPT
from batchmill.kinds.graph_qa.subgraphs import mentioned_counts, row_of


class Coordinates(NamedTuple):
    """What is read of a COO matrix."""

    shape: tuple[int, int]
    row: Array
    col: Array


class GraphRecord(TypedDict):
    adj: Coordinates
    concepts: Array
    qmask: Array
    amask: Array
    cid2score: OrderedDict[int, np.float32] | None


def records_of(nodes: Columns, knowledge: KnowledgeGraph, relations: int) -> Iterator[GraphRecord]:
    for row, (asked, mentioned) in enumerate(zip(nodes["asked"], mentioned_counts(nodes), strict=True)):
        concepts = row_of(nodes["concepts"], row).astype(np.int32)
        positions = np.arange(len(concepts))
        yield GraphRecord(
            adj=Coordinates((relations * len(concepts), len(concepts)), *knowledge.edges(concepts)),
            concepts=concepts,
            qmask=positions < asked,
            amask=(positions >= asked) & (positions < mentioned),
            cid2score=_scores_by_concept(nodes, row) if "scores" in nodes else None,
        )


def _scores_by_concept(nodes: Columns, row: int) -> OrderedDict[int, np.float32]:
    """From the highest score to the lowest."""
    concepts = [CONTEXT_CONCEPT, *row_of(nodes["concepts"], row).tolist()]
    scores = np.append(nodes["context_score"][row], row_of(nodes["scores"], row))
    return OrderedDict((concepts[index], scores[index]) for index in np.argsort(-scores, kind="stable").tolist())
