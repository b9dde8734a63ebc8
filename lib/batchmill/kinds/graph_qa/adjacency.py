"""The adjacency step: raw graphs to the kept nodes and their forward edges, many graphs at a time.

A graph has numbered slots. Slot 0 holds the context node, which stands for the text, and the kept concepts follow it.
A link is an edge between two concepts. The inverse of each edge is added later, by `framing`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, narrowest_type
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output

GRAPHS, SIZES, FAULTS = "graphs", "sizes", "faults"  # the parts that a shard writes

QUESTION_NODE, ANSWER_NODE, OTHER_NODE, CONTEXT_NODE = range(4)  # node types
QUESTION_EDGE, ANSWER_EDGE, FIRST_RELATION = range(3)  # edge types: two from the context node, then the relations
EDGE_BYTES = 6  # a head, a tail and a type of about one byte each, in both directions


@dataclass(frozen=True)
class GraphRules:
    """The recipe's settings that shape a graph."""

    kg: str
    relations: int
    node_slots: int
    connect_all: bool
    only_mentioned: bool  # keep only the concepts of the question and the answer
    type_limit: int  # 0 for none

    @classmethod
    def of(cls, recipe: GraphQARecipe, relations: int) -> "GraphRules":
        return cls(
            kg=recipe.kg,
            relations=relations,
            node_slots=recipe.max_node_num,
            connect_all=recipe.cxt_node_connects_all,
            only_mentioned=recipe.kg_only_use_qa_nodes,
            type_limit=max(recipe.max_num_relation, 0),
        )

    @property
    def forward_types(self) -> int:
        """The number of edge types in one direction. An inverse edge has its edge's type plus this."""
        types = FIRST_RELATION + self.relations
        if self.connect_all:
            types += 1  # from the context node to any other node
        return min(types, self.type_limit) if self.type_limit else types


class Pruned(NamedTuple):
    graphs: Columns  # the kept nodes, without the context node, and the forward edges between slots
    faults: dict[int, str]  # by graph


@dataclass(frozen=True)
class _Nodes:
    """The kept concepts of all graphs, one graph after another."""

    graph: Array
    slot: Array
    in_question: Array
    in_answer: Array
    counts: Array  # by graph


@dataclass(frozen=True)
class _EdgeList:
    """Edges of all graphs, one graph after another."""

    heads: Array
    tails: Array
    types: Array
    counts: Array  # by graph


@shard("batchmill.kinds.graph_qa.adjacency.adjacency_shard")
def adjacency_shard(out: Output, *, graphs: Blob, rules: GraphRules) -> None:
    pruned, faults = prune(graphs.read(), rules)
    out.part(GRAPHS, pruned)
    # Choosing a split's questions needs only these two, so it does not have to read the graphs.
    out.part(SIZES, {"bytes": EDGE_BYTES * pruned["types"].lengths})
    out.part(FAULTS, {"graph": np.array(list(faults), np.int64), "cause": list(faults.values())})


def prune(raw: Columns, rules: GraphRules) -> Pruned:
    """Cut the graphs of `raw_graphs.graph_columns` to their slots, and connect the context node."""
    nodes, is_kept = _kept_nodes(raw, rules)
    links = _links(raw, nodes.counts, rules)
    to_question = _context_edges(nodes, nodes.in_question, QUESTION_EDGE, rules)
    to_answer = _context_edges(nodes, nodes.in_answer, ANSWER_EDGE, rules)
    dtype = narrowest_type(0, max(rules.node_slots, rules.forward_types))
    edges = _graph_by_graph([links, to_question, to_answer], dtype)

    concept_ids = raw["concepts"].values[is_kept].astype(np.int64) + 1  # id 0 is the context node's
    node_types = np.select([nodes.in_answer, nodes.in_question], [ANSWER_NODE, QUESTION_NODE], OTHER_NODE)
    graphs = {
        "concept_ids": Ragged.from_lengths(concept_ids, nodes.counts),
        "node_types": Ragged.from_lengths(node_types, nodes.counts),
        "node_scores": Ragged.from_lengths(raw["scores"].values[is_kept], nodes.counts),
        "context_score": raw["context_score"],
        "heads": Ragged.from_lengths(edges.heads, edges.counts),
        "tails": Ragged.from_lengths(edges.tails, edges.counts),
        "types": Ragged.from_lengths(edges.types, edges.counts),
        "link_count": links.counts,
        "top_slot": _top_slots(edges),
    }
    return Pruned(graphs, _faults(raw, nodes.counts, rules))


def _kept_nodes(raw: Columns, rules: GraphRules) -> tuple[_Nodes, Array]:
    """The first concepts of each graph, as many as fit; and for each raw concept, whether it is one of them."""
    counts = raw["concepts"].lengths
    graph = np.arange(len(counts)).repeat(counts)
    slot = np.arange(len(graph)) - raw["concepts"].offsets[graph] + 1
    in_question = raw["in_question"].values
    in_answer = raw["in_answer"].values
    if rules.only_mentioned:  # those come first in a graph, so counting them is enough
        counts = np.bincount(graph[in_question | in_answer], minlength=len(counts))
    counts = np.minimum(counts, rules.node_slots - 1)
    is_kept = slot <= counts[graph]
    return _Nodes(graph[is_kept], slot[is_kept], in_question[is_kept], in_answer[is_kept], counts), is_kept


def _links(raw: Columns, kept_counts: Array, rules: GraphRules) -> _EdgeList:
    """The matrix entries between kept nodes. In a graph of n nodes, an entry's row is relation * n + head."""
    entry_counts = raw["rows"].lengths
    node_counts = raw["concepts"].lengths
    # Two bytes nearly always hold these numbers, and the sums below.
    largest = max(raw["rows"].values.max(initial=0), node_counts.max())
    work_type = np.uint16 if largest < 2**16 - FIRST_RELATION else np.int64

    rows = raw["rows"].values.astype(work_type, copy=False)
    tails = raw["columns"].values.astype(work_type)
    relations, heads = np.divmod(rows, node_counts.astype(work_type).repeat(entry_counts))
    joins_kept_nodes = np.maximum(heads, tails) < kept_counts.astype(work_type).repeat(entry_counts)
    kept = np.flatnonzero(joins_kept_nodes & (relations < rules.forward_types - FIRST_RELATION))
    counts = np.diff(kept.searchsorted(raw["rows"].offsets))
    return _EdgeList(heads.take(kept) + 1, tails.take(kept) + 1, relations.take(kept) + FIRST_RELATION, counts)


def _context_edges(nodes: _Nodes, is_target: Array, edge_type: int, rules: GraphRules) -> _EdgeList:
    """From the context node to the targets. With `connect_all` also to the other nodes, by the last edge type."""
    types = np.where(is_target, edge_type, FIRST_RELATION + rules.relations)
    has_edge = (is_target | rules.connect_all) & (types < rules.forward_types)
    tails = nodes.slot[has_edge]
    counts = np.bincount(nodes.graph[has_edge], minlength=len(nodes.counts))
    return _EdgeList(np.zeros_like(tails), tails, types[has_edge], counts)


def _graph_by_graph(lists: list[_EdgeList], dtype: str) -> _EdgeList:
    """One list in which each graph has its edges of the first list, then those of the second, and so on."""
    counts = np.stack([edges.counts for edges in lists], axis=1)
    list_of_edge = np.tile(np.arange(len(lists), dtype=np.uint8), len(counts)).repeat(counts.ravel())
    heads, tails, types = np.empty((3, len(list_of_edge)), dtype)
    for number, edges in enumerate(lists):
        places = list_of_edge == number
        heads[places] = edges.heads
        tails[places] = edges.tails
        types[places] = edges.types
    return _EdgeList(heads, tails, types, counts.sum(axis=1))


def _top_slots(edges: _EdgeList) -> Array:
    """Each graph's highest slot with an edge, or 0."""
    top_slots = np.zeros(len(edges.counts), np.int64)
    with_edges = np.flatnonzero(edges.counts)
    first_edges = (edges.counts.cumsum() - edges.counts)[with_edges]
    top_slots[with_edges] = np.maximum.reduceat(np.maximum(edges.heads, edges.tails), first_edges)
    return top_slots


def _faults(raw: Columns, kept_counts: Array, rules: GraphRules) -> dict[int, str]:
    """The faults that depend on a setting, and those that the graphs came with. A later one replaces an earlier."""
    faults = {}
    concepts = raw["concepts"]
    for graph in np.flatnonzero(raw["scored"] < kept_counts).tolist():
        unscored = concepts.values[concepts.offsets[graph] + int(raw["scored"][graph])]
        faults[graph] = f"concept {unscored} has no score"
    expected = "`relations` lists" if rules.kg == "umls" else f'`kg = "{rules.kg}"` has'
    for graph in np.flatnonzero((raw["relations"] != rules.relations) & (concepts.lengths > 0)).tolist():
        faults[graph] = f"has {raw['relations'][graph]} relations, but {expected} {rules.relations}"
    return faults | {graph: fault for graph, fault in enumerate(raw["fault"]) if fault}
