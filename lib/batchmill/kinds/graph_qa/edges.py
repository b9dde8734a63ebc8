"""A batch's edges, and its links to predict.

B questions of C choices have G = B * C graphs of N slots each. Across a batch, slot s of graph g is node g * N + s.
A link is an edge that avoids the context node. Its two directions count apart.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from batchmill.compiled import loops
from batchmill.kinds.graph_qa.recipe import Augment
from batchmill.loading.served import Batch
from batchmill.ops import routes
from batchmill.ops.buffers import empty
from batchmill.ops.draws import BITS_FOR_FEW, FEW, Draws
from batchmill.ops.either import offsets_of, repeated, runs
from batchmill.ops.sampling import without_replacement
from batchmill.ops.token_rows import Rows

CPU_DRAWS_AT_ONCE = 1 << 17  # few enough for every pass of the hash to stay in the processor's cache
EDGE_KEYS = ("edge_index", "edge_type", "edge_offsets")


@dataclass(frozen=True)
class _Edges:
    """The edges of all graphs in turn. They are most of a batch, so they stay narrow until `batch_keys`."""

    heads: Tensor  # slots within a graph
    tails: Tensor
    types: Tensor
    counts: Tensor  # [G] int64
    node_slots: int

    @classmethod
    def of(cls, rows: Rows, node_slots: int) -> "_Edges":
        counts = rows["edge_counts"].flatten().long()
        return cls(rows["heads"], rows["tails"], rows["edge_types"], counts, node_slots)

    def select(self, positions: Tensor, counts: Tensor) -> "_Edges":
        """The edges at these ascending positions. `counts` says how many of them each graph has."""
        heads = self.heads.index_select(0, positions)
        tails = self.tails.index_select(0, positions)
        types = self.types.index_select(0, positions)
        return _Edges(heads, tails, types, counts, self.node_slots)

    def first_nodes(self) -> Tensor:
        """For each edge, the node number of its graph's slot 0."""
        fits_int32 = len(self.counts) * self.node_slots < 2**31
        dtype = torch.int32 if fits_int32 else torch.int64
        graphs = torch.arange(len(self.counts), dtype=dtype, device=self.counts.device)
        return (graphs * self.node_slots).repeat_interleave(self.counts, output_size=len(self.types))

    def batch_keys(self) -> Batch:
        total, device = len(self.types), self.types.device
        index = empty((2, total), torch.int64, device)
        first_nodes = self.first_nodes()
        torch.add(self.heads, first_nodes, out=index[0])
        torch.add(self.tails, first_nodes, out=index[1])
        types = empty((total,), torch.int64, device).copy_(self.types)
        return {"edge_index": index, "edge_type": types, "edge_offsets": offsets_of(self.counts)}


class _Links(NamedTuple):
    """Each is [G] int64."""

    forward: Tensor  # half of the graph's links
    predicted: Tensor
    removed: Tensor  # of those that are predicted
    top_slots: Tensor  # the highest slot with an edge
    link_keys: Tensor
    negative_keys: Tensor


def plain(rows: Rows, node_slots: int) -> Batch:
    edges = _Edges.of(rows, node_slots)
    if not routes.is_compiled(edges.counts.device):
        return edges.batch_keys()
    no_links = _Links(*[torch.zeros_like(edges.counts)] * len(_Links._fields))
    batch = _compiled(edges, no_links, negatives_each=0)
    return {key: batch[key] for key in EDGE_KEYS}


def with_links(rows: Rows, node_slots: int, augment: Augment, draws: Draws) -> Batch:
    """Links to predict, each with negative nodes, and the edges that are left once most of those links are removed."""
    edges = _Edges.of(rows, node_slots)
    forward = rows["link_counts"].flatten().long()
    predicted = ((2 * forward).double() * augment.link_drop_probability).long().clamp(max=augment.link_drop_max_count)
    removed = (predicted.double() * (1 - augment.link_drop_probability_in_which_keep)).long()
    top_slots = rows["top_slots"].flatten().long()
    links = _Links(forward, predicted, removed, top_slots, draws.of("links").keys, draws.of("negatives").keys)
    make = _compiled if routes.is_compiled(forward.device) else _in_torch
    return make(edges, links, augment.link_negative_sample_size)


def _compiled(edges: _Edges, links: _Links, negatives_each: int) -> Batch:
    columns = [edges.heads, edges.tails, edges.types]
    dtype = torch.uint8 if all(column.dtype == torch.uint8 for column in columns) else torch.int64
    columns = [column.to(dtype).contiguous() for column in columns]
    device = edges.counts.device
    kept = len(edges.types) - int(links.removed.sum())
    triples = int(links.predicted.sum())
    batch = {
        "edge_index": empty((2, kept), torch.int64, device),
        "edge_type": empty((kept,), torch.int64, device),
        "edge_offsets": offsets_of(edges.counts - links.removed),
        "pos_triples": empty((3, triples), torch.int64, device),
        "neg_nodes": empty((triples, negatives_each), torch.int64, device),
        "triple_offsets": offsets_of(links.predicted),
    }
    by_graph = [values.contiguous() for values in (edges.counts, *links)]
    draw_bits = BITS_FOR_FEW if edges.node_slots <= FEW else 32
    outputs = [batch[key] for key in ("edge_index", "edge_type", "pos_triples", "neg_nodes")]
    loops.run("edges", *columns, dtype.itemsize, edges.node_slots, *by_graph, negatives_each, draw_bits, *outputs)
    return batch


def _in_torch(edges: _Edges, links: _Links, negatives_each: int) -> Batch:
    # Graph g's picks are the first `predicted[g]` of its row. Their order is random, so the first of them are a
    # uniform subset, and those are removed.
    picks = without_replacement(2 * links.forward, links.predicted, Draws(links.link_keys))
    positions = _edge_positions(picks, links.forward, edges.counts)
    turn = torch.arange(picks.shape[1], device=picks.device)
    stays = torch.ones_like(edges.types, dtype=torch.bool)
    stays[positions[turn < links.removed[:, None]]] = False

    # The rest of each row is given a position past all edges, so that it is still last after sorting.
    is_pick = turn < links.predicted[:, None]
    in_edge_order = positions.masked_fill(~is_pick, len(stays)).sort(1).values[is_pick]
    positives = edges.select(in_edge_order, links.predicted)

    first_nodes = positives.first_nodes()
    triples = [positives.heads.long() + first_nodes, positives.types.long(), positives.tails.long() + first_nodes]
    return edges.select(stays.nonzero()[:, 0], edges.counts - links.removed).batch_keys() | {
        "pos_triples": torch.stack(triples),
        "neg_nodes": _negatives(positives, first_nodes, links, negatives_each),
        "triple_offsets": offsets_of(links.predicted),
    }


def _edge_positions(picks: Tensor, forward_links: Tensor, edge_counts: Tensor) -> Tensor:
    """From numbers among each graph's links to positions among the batch's edges.

    A graph's edges are its links, the context node's edges, and then the inverses of both in the same order.
    """
    context_edges = (edge_counts // 2 - forward_links)[:, None]
    is_inverse = picks >= forward_links[:, None]  # an inverse link lies past the context node's edges
    first_edges: Tensor = offsets_of(edge_counts)[:-1, None]
    return first_edges + torch.where(is_inverse, picks + context_edges, picks)


def _negatives(positives: _Edges, first_nodes: Tensor, links: _Links, size: int) -> Tensor:
    """[triples, size] nodes, uniform from each graph's slot 0 to its highest slot with an edge."""
    counts = positives.counts
    total, device = len(first_nodes), first_nodes.device
    graph = repeated(torch.arange(len(counts), device=device), counts, total)
    number_in_graph = runs(torch.zeros_like(counts), counts, total)
    keys = Draws(links.negative_keys).at(graph, number_in_graph).keys
    bounds = repeated(links.top_slots.int() + 1, counts, total)[:, None]

    negatives = empty((total, size), torch.int64, device)
    if not total or not size:
        return negatives
    triples_at_once = max(CPU_DRAWS_AT_ONCE // size, 1) if device.type == "cpu" else total
    for start in range(0, total, triples_at_once):
        block = slice(start, start + triples_at_once)
        slots = Draws(keys[block]).below_few(bounds[block], size, positives.node_slots).to(first_nodes.dtype)
        negatives[block] = slots.add_(first_nodes[block, None])
    return negatives
