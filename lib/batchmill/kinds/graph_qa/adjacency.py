"""The adjacency step: raw graphs to the kept nodes and their forward edges, many graphs at a time."""

from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, narrowest_type
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output

QUESTION_NODE, ANSWER_NODE, OTHER_NODE, CONTEXT_NODE = range(4)
QUESTION_EDGE, ANSWER_EDGE, FIRST_RELATION = range(3)


@dataclass(frozen=True)
class GraphRules:
    kg: str
    relations: int
    node_slots: int
    connect_all: bool
    only_mentioned: bool
    type_limit: int

    @classmethod
    def of(cls, recipe: GraphQARecipe, relations: int) -> "GraphRules":
        options = (recipe.cxt_node_connects_all, recipe.kg_only_use_qa_nodes, max(recipe.max_num_relation, 0))
        return cls(recipe.kg, relations, recipe.max_node_num, *options)

    @property
    def forward_types(self) -> int:
        """An inverse edge has its edge's type plus this."""
        types = FIRST_RELATION + self.relations + self.connect_all
        return min(types, self.type_limit) if self.type_limit else types


@dataclass(frozen=True)
class _EdgeList:
    heads: Array
    tails: Array
    types: Array
    counts: Array  # by graph


@shard("batchmill.kinds.graph_qa.adjacency.adjacency_shard")
def adjacency_shard(out: Output, *, graphs: Blob, rules: GraphRules) -> Facts:
    pruned, faults = prune(graphs.read(), rules)
    out.part("graphs", pruned)
    # Choosing a split's questions needs only these two.
    out.part("sizes", {"bytes": 6 * pruned["types"].lengths})
    out.part("faults", {"graph": np.array(list(faults), np.int64), "cause": list(faults.values())})
    return {}


def prune(raw: Columns, rules: GraphRules) -> tuple[Columns, dict[int, str]]:
    """Kept nodes, without the context node, and forward edges between slots; and the faults by graph."""
    nodes = raw["concepts"].lengths
    graph = np.arange(len(nodes)).repeat(nodes)
    slot = np.arange(len(graph)) - raw["concepts"].offsets[graph] + 1
    in_question, in_answer = raw["in_question"].values, raw["in_answer"].values
    wanted = np.bincount(graph[in_question | in_answer], minlength=len(nodes)) if rules.only_mentioned else nodes
    kept = np.minimum(wanted, rules.node_slots - 1)

    is_kept = slot <= kept[graph]
    graph, slot, in_question, in_answer = (values[is_kept] for values in (graph, slot, in_question, in_answer))
    lists = [
        _links(raw, kept, rules),
        _context_edges(graph, slot, in_question, QUESTION_EDGE, len(nodes), rules),
        _context_edges(graph, slot, in_answer, ANSWER_EDGE, len(nodes), rules),
    ]
    edges = _graph_by_graph(lists, narrowest_type(0, max(rules.node_slots, rules.forward_types)))
    top_slot = np.zeros(len(nodes), np.int64)
    linked = np.flatnonzero(edges.counts)
    firsts = (edges.counts.cumsum() - edges.counts)[linked]
    top_slot[linked] = np.maximum.reduceat(np.maximum(edges.heads, edges.tails), firsts)

    node_types = np.select([in_answer, in_question], [ANSWER_NODE, QUESTION_NODE], OTHER_NODE)
    columns = {
        "concept_ids": Ragged.from_lengths(raw["concepts"].values[is_kept].astype(np.int64) + 1, kept),
        "node_types": Ragged.from_lengths(node_types, kept),
        "node_scores": Ragged.from_lengths(raw["scores"].values[is_kept], kept),
        "context_score": raw["context_score"],
        "heads": Ragged.from_lengths(edges.heads, edges.counts),
        "tails": Ragged.from_lengths(edges.tails, edges.counts),
        "types": Ragged.from_lengths(edges.types, edges.counts),
        "link_count": lists[0].counts,
        "top_slot": top_slot,
    }
    return columns, _faults(raw, kept, rules)


def _links(raw: Columns, kept: Array, rules: GraphRules) -> _EdgeList:
    """The matrix entries between kept nodes."""
    entries = raw["rows"].lengths
    rows, tails, nodes = raw["rows"].values, raw["columns"].values, raw["concepts"].lengths
    # Two bytes nearly always do, with room for the sums below.
    work_type = np.uint16 if max(rows.max(initial=0), nodes.max()) < 2**16 - FIRST_RELATION else np.int64
    rows, tails = rows.astype(work_type, copy=False), tails.astype(work_type)
    relations, heads = np.divmod(rows, nodes.astype(work_type).repeat(entries))
    inside = np.maximum(heads, tails) < kept.astype(work_type).repeat(entries)
    keep = np.flatnonzero(inside & (relations < rules.forward_types - FIRST_RELATION))
    counts = np.diff(keep.searchsorted(raw["rows"].offsets))
    return _EdgeList(heads.take(keep) + 1, tails.take(keep) + 1, relations.take(keep) + FIRST_RELATION, counts)


def _context_edges(graph: Array, slot: Array, mask: Array, edge_type: int, graphs: int, rules: GraphRules) -> _EdgeList:
    types = np.where(mask, edge_type, FIRST_RELATION + rules.relations)
    keep = (mask | rules.connect_all) & (types < rules.forward_types)
    return _EdgeList(np.zeros_like(slot[keep]), slot[keep], types[keep], np.bincount(graph[keep], minlength=graphs))


def _graph_by_graph(lists: list[_EdgeList], dtype: str) -> _EdgeList:
    """Each graph's edges of the first list, then those of the second, and so on."""
    counts = np.stack([edges.counts for edges in lists], axis=1)
    owner = np.tile(np.arange(len(lists), dtype=np.uint8), len(counts)).repeat(counts.ravel())
    heads, tails, types = np.empty((3, len(owner)), dtype)
    for number, edges in enumerate(lists):
        own = owner == number
        heads[own], tails[own], types[own] = edges.heads, edges.tails, edges.types
    return _EdgeList(heads, tails, types, counts.sum(axis=1))


def _faults(raw: Columns, kept: Array, rules: GraphRules) -> dict[int, str]:
    faults = {}
    concepts = raw["concepts"]
    for graph in np.flatnonzero(raw["scored"] < kept).tolist():
        faults[graph] = f"concept {concepts.values[concepts.offsets[graph] + int(raw['scored'][graph])]} has no score"
    expected = "`relations` lists" if rules.kg == "umls" else f'`kg = "{rules.kg}"` has'
    for graph in np.flatnonzero((raw["relations"] != rules.relations) & (concepts.lengths > 0)).tolist():
        faults[graph] = f"has {raw['relations'][graph]} relations, but {expected} {rules.relations}"
    return faults | {graph: fault for graph, fault in enumerate(raw["fault"]) if fault}
