"""Link prediction: edges to predict, most of them removed from the input, each with negative nodes."""

import torch
from torch import Tensor

from batchmill.kinds.graph_qa.edges import Edges
from batchmill.kinds.graph_qa.recipe import Augment
from batchmill.ops.buffers import empty
from batchmill.ops.draws import Draws
from batchmill.ops.numpy_paths import sorted_rows, spread, true_positions
from batchmill.ops.ragged import offsets_of, runs
from batchmill.ops.sampling import without_replacement

CPU_DRAWS_AT_ONCE = 1 << 17  # few enough for every pass of the hash to stay in the processor's cache


def drop_links(edges: Edges, links: Tensor, top_slots: Tensor, augment: Augment, draws: Draws) -> dict[str, Tensor]:
    """`links` counts each graph's edges that avoid the context node; they lead both halves of its list."""
    predicted = ((2 * links).double() * augment.link_drop_probability).long().clamp(max=augment.link_drop_max_count)
    removed = (predicted.double() * (1 - augment.link_drop_probability_in_which_keep)).long()

    picks = without_replacement(2 * links, predicted, draws.of("links"))
    to_second_half = (edges.counts // 2 - links)[:, None]
    positions = offsets_of(edges.counts)[:-1, None] + picks + (picks >= links[:, None]) * to_second_half
    # Picks come in random order, so the first of them are a uniform subset.
    turn = torch.arange(picks.shape[1], device=picks.device)
    stays = torch.ones_like(edges.types, dtype=torch.bool)
    stays[positions[turn < removed[:, None]]] = False
    is_pick = turn < predicted[:, None]
    in_edge_order = sorted_rows(positions.masked_fill(~is_pick, len(stays)))[is_pick]

    positives = edges.select(in_edge_order, predicted)
    first_nodes = positives.first_nodes()
    triples = [positives.heads.long() + first_nodes, positives.types.long(), positives.tails.long() + first_nodes]
    return edges.select(true_positions(stays), edges.counts - removed).batch_keys() | {
        "pos_triples": torch.stack(triples),
        "neg_nodes": _negatives(positives, first_nodes, top_slots, augment.link_negative_sample_size, draws),
        "triple_offsets": offsets_of(predicted),
    }


def _negatives(positives: Edges, first_nodes: Tensor, top_slots: Tensor, size: int, draws: Draws) -> Tensor:
    """[triples, size] nodes, uniform from each graph's slot 0 to its highest slot with an edge."""
    counts, total, device = positives.counts, len(first_nodes), first_nodes.device
    graph = spread(torch.arange(len(counts), device=device), counts, total)
    keys = draws.of("negatives").at(graph, runs(torch.zeros_like(counts), counts, total)).keys
    bounds = spread(top_slots.int() + 1, counts, total)[:, None]
    negatives = empty((total, size), torch.int64, device)
    step = max(CPU_DRAWS_AT_ONCE // max(size, 1) if device.type == "cpu" else total, 1)
    for start in range(0, total if size else 0, step):
        rows = slice(start, start + step)
        slots = Draws(keys[rows]).below_few(bounds[rows], size, positives.node_slots).to(first_nodes.dtype)
        negatives[rows] = slots.add_(first_nodes[rows, None])
    return negatives
