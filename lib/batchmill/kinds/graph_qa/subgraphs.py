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
from batchmill.kinds.graph_qa.indexing import CHOICES, STEMS
from batchmill.kinds.graph_qa.selection import PART
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output, table_of

NODES = "nodes"
CHUNK_NODES = 500_000  # a chunk ends once it has so many
# Parts are cut before the edges are known, by a guess at their size:
NODE_BYTES, EDGES_PER_NODE, USUAL_SLOTS = 8, 6, 200


@dataclass(frozen=True)
class GroundingFacts:
    without_concepts: int  # choices whose graph is empty
    without_answer: int  # further choices, whose graph has the question's concepts only


@shard("graph_qa.find_nodes")
def find_nodes(out: Output, *, mentions: Blob, graph: Blob) -> None:
    """It writes numbered chunks, each with what `select` needs, so that even huge graphs never pile up in memory."""
    columns = mentions.read()
    knowledge = KnowledgeGraph(graph.view())
    held: list[Array] = []
    chunks = nodes_held = 0
    for row in range(mentions.rows):
        held.append(knowledge.nodes(row_of(columns["concepts"], row)))
        nodes_held += len(held[-1])
        if nodes_held >= CHUNK_NODES or row + 1 == mentions.rows:
            _write_chunk(out, chunks, rows_between(columns, row + 1 - len(held), row + 1), held)
            chunks += 1
            held, nodes_held = [], 0


def _write_chunk(out: Output, number: int, mentions: Columns, nodes: Sequence[Array]) -> None:
    concepts = Ragged.from_rows(nodes, np.int32)
    out.part(f"{NODES} {number}", {**mentions, "concepts": concepts})
    edges = EDGES_PER_NODE * np.minimum(concepts.lengths, USUAL_SLOTS)
    out.part(f"{adjacency.SIZES} {number}", {"bytes": NODE_BYTES * concepts.lengths + adjacency.EDGE_BYTES * edges})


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
    """As `raw_graphs.graph_columns` would give them, but only with the nodes that have a slot."""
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


@shard("graph_qa.gather_nodes")
def gather_nodes(out: Output, *, selections: Sequence[Blob], chunks: Sequence[Sequence[Blob]]) -> GroundingFacts:
    """Each part of a split gets its own nodes and texts, so that the costly stages read nothing of another part.

    `chunks` has those that each of the `selections` uses.
    """
    without_concepts = without_answer = 0
    for number, (selection, own_chunks) in enumerate(zip(selections, chunks, strict=True)):
        selected = selection.read()
        graph_rows = selected["graph_rows"]
        nodes = table_of(own_chunks).take(graph_rows.values)
        out.part(f"{NODES} {number}", nodes)
        first_choices = graph_rows.offsets[:-1].tolist()
        stems = {name: [nodes[name][row] for row in first_choices] for name in ("preface", "stem")}
        out.part(f"{STEMS} {number}", {**stems, "choice_count": graph_rows.lengths})
        out.part(f"{CHOICES} {number}", {"text": nodes["choice"]})
        own_rows = Ragged(np.arange(len(graph_rows.values)), graph_rows.offsets)
        out.part(f"{PART} {number}", {**selected, "text_row": np.arange(selection.rows), "graph_rows": own_rows})

        is_empty = mentioned_counts(nodes) == 0
        without_concepts += int(np.count_nonzero(is_empty))
        without_answer += int(np.count_nonzero((nodes["answered"] == 0) & ~is_empty))
    return GroundingFacts(without_concepts, without_answer)
