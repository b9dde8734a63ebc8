"""From the concepts that each choice mentions to its subgraph: first all its nodes, then the edges of those that fit.

A table of nodes has the columns of `grounding.mention_columns`, with all of a graph's nodes in `concepts`. Scoring adds
`scores` and `context_score`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, rows_between, run_indices
from batchmill.kinds.graph_qa import adjacency
from batchmill.kinds.graph_qa.adjacency import GraphRules
from batchmill.kinds.graph_qa.extraction import KnowledgeGraph
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output, table_of
from batchmill.sources.boundaries import Cutter

NODES = "nodes"
CHUNK_NODES = 100_000  # in a chunk, on average; a GPU scores so many in about a minute
# Parts are cut before the edges are known, by a guess at their size:
EDGES_PER_NODE, USUAL_SLOTS = 6, 200


@dataclass(frozen=True)
class GroundingFacts:
    without_concepts: int  # choices whose graph is empty
    without_answer: int  # further choices, whose graph has the question's concepts only


@shard("graph_qa.find_nodes")
def find_nodes(out: Output, *, mentions: Blob, graph: Blob) -> None:
    """It writes numbered chunks, each with what `select` needs, so that even huge graphs never pile up in memory."""
    columns = mentions.read()
    knowledge = KnowledgeGraph(graph.view())
    cutter = Cutter(CHUNK_NODES)
    held: list[Array] = []
    chunks = question_nodes = 0
    for row, is_last_choice in enumerate(columns["is_last_choice"].tolist()):
        held.append(knowledge.nodes(row_of(columns["concepts"], row)))
        question_nodes += 1 + len(held[-1])
        if not is_last_choice:
            continue
        content = (columns["stem"][row] + columns["choice"][row]).encode()
        if cutter.ends_shard(content, question_nodes) or row + 1 == mentions.rows:
            _write_chunk(out, chunks, rows_between(columns, row + 1 - len(held), row + 1), held)
            chunks += 1
            held = []
        question_nodes = 0


def _write_chunk(out: Output, number: int, mentions: Columns, nodes: Sequence[Array]) -> None:
    concepts = Ragged.from_rows(nodes, np.int32)
    out.part(f"{NODES} {number}", {**mentions, "concepts": concepts})
    edges = EDGES_PER_NODE * np.minimum(concepts.lengths, USUAL_SLOTS)
    out.part(f"{adjacency.SIZES} {number}", {"bytes": adjacency.EDGE_BYTES * edges})


def with_all_nodes(mentions: Columns, knowledge: KnowledgeGraph) -> Columns:
    """What `find_nodes` does, in one piece."""
    mentioned = mentions["concepts"]
    nodes = [knowledge.nodes(row_of(mentioned, row)) for row in range(len(mentioned))]
    return {**mentions, "concepts": Ragged.from_rows(nodes, np.int32)}


def row_of(column: Ragged, row: int) -> Array:
    return column.values[column.offsets[row] : column.offsets[row + 1]]


@shard("graph_qa.link_nodes")
def link_nodes(out: Output, *, nodes: Blob, graph: Blob, rules: GraphRules) -> None:
    raw = _raw_graphs(nodes.read(), KnowledgeGraph(graph.view()), rules)
    out.part(adjacency.GRAPHS, adjacency.prune(raw, rules).graphs)


def _raw_graphs(nodes: Columns, knowledge: KnowledgeGraph, rules: GraphRules) -> Columns:
    """As `graph_file.graph_columns` would give them, but only with the nodes that have a slot."""
    counts = np.minimum(nodes["concepts"].lengths, rules.node_slots - 1)
    kept = run_indices(nodes["concepts"].offsets[:-1], counts)
    concepts = Ragged.from_lengths(nodes["concepts"].values[kept], counts)
    matrices = [knowledge.edges(row_of(concepts, row)) for row in range(len(counts))]

    positions = run_indices(np.zeros_like(counts), counts)
    in_question = positions < nodes["asked"].repeat(counts)
    in_answer = ~in_question & (positions < mentioned_counts(nodes).repeat(counts))
    scores = nodes["scores"].values[kept] if "scores" in nodes else np.zeros(len(kept), np.float32)
    return {
        "concepts": concepts,
        "in_question": Ragged(in_question, concepts.offsets),
        "in_answer": Ragged(in_answer, concepts.offsets),
        "rows": Ragged.from_rows([matrix.row for matrix in matrices], np.int64),
        "columns": Ragged.from_rows([matrix.col for matrix in matrices], np.int32),
        "relations": np.full(len(counts), rules.relations),
        "fault": [""] * len(counts),
        "scores": Ragged(scores, concepts.offsets),
        "scored": counts,
        "context_score": nodes.get("context_score", np.zeros(len(counts), np.float32)),
    }


def mentioned_counts(nodes: Columns) -> Array:
    counts: Array = nodes["asked"].astype(np.int64) + nodes["answered"]
    return counts


@shard("graph_qa.keep_nodes")
def keep_nodes(out: Output, *, selection: Blob, nodes: Sequence[Blob]) -> GroundingFacts:
    """The uncut graphs of one part of a split, which the cache keeps for its export."""
    kept = table_of(nodes).take(selection.read()["graph_rows"].values)
    out.part(NODES, kept)
    is_empty = mentioned_counts(kept) == 0
    lacks_answer = (kept["answered"] == 0) & ~is_empty
    return GroundingFacts(int(np.count_nonzero(is_empty)), int(np.count_nonzero(lacks_answer)))
