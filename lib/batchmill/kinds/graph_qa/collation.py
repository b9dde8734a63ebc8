"""Stored rows to a batch, on whichever device they are.

B questions of C choices have G = B * C graphs of N slots each. Across a batch, slot s of graph g is node g * N + s.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from batchmill.kinds.graph_qa.recipe import Augment
from batchmill.kinds.graph_qa.tokenizing import IN_WORD, REAL, SEGMENT_BITS, STARTS_WORD, TEXT
from batchmill.loading.request import Batch, Request
from batchmill.ops.buffers import empty
from batchmill.ops.devices import send
from batchmill.ops.draws import Draws
from batchmill.ops.masking import Words, choose_spans, choose_words, hide
from batchmill.ops.numpy_paths import add_into, sorted_rows, spread, true_positions
from batchmill.ops.ragged import offsets_of, runs
from batchmill.ops.sampling import without_replacement

Rows = Mapping[str, Any]  # by column, as `framing` makes them
Info = Mapping[str, Any]  # `cache.info`

GPT_IGNORED = -1  # in GPT's `lm_labels`, where no token follows
CPU_DRAWS_AT_ONCE = 1 << 17  # few enough for every pass of the hash to stay in the processor's cache


def collate(request: Request) -> Batch:
    rows, info = request.rows, request.contents.manifest.info
    if request.augment is None:
        return plain_batch(rows, info)

    choices = rows["input_ids"].shape[1]
    draws = request.draws().split(choices)
    batch = _text_and_nodes(rows, info)
    if info["tokenizer_family"] != "gpt":
        is_special = torch.isin(batch["input_ids"], send(request.contents.special_ids, request.device))
        batch |= _masked_text(batch["input_ids"], rows["token_flags"], is_special, info, request.augment, draws)
    return batch | _link_prediction(rows, _Edges.of(rows, info), request.augment, draws)


def plain_batch(rows: Rows, info: Info) -> Batch:
    """The batch without augmentation."""
    return _text_and_nodes(rows, info) | _Edges.of(rows, info).batch_keys()


# Texts and nodes


def _text_and_nodes(rows: Rows, info: Info) -> Batch:
    ids = rows["input_ids"].long()
    batch = {"qids": rows["qids"], "labels": rows["labels"].long(), "input_ids": ids}
    if info["has_choice_mask"]:
        batch["choice_mask"] = torch.arange(ids.shape[1], device=ids.device) < rows["real_choices"][:, None]
    if info["tokenizer_family"] == "gpt":
        batch |= _gpt_text(ids, rows["token_flags"])
    else:
        batch |= _encoder_text(rows["token_flags"])
    return batch | _nodes(rows)


def _gpt_text(ids: Tensor, flags: Tensor) -> Batch:
    is_real = (flags & REAL).bool()
    next_ids = torch.where(is_real, ids, GPT_IGNORED)[..., 1:]
    return {
        "mc_token_ids": is_real.sum(2) - 1,
        "lm_labels": torch.nn.functional.pad(next_ids, (0, 1), value=GPT_IGNORED),
    }


def _encoder_text(flags: Tensor) -> Batch:
    return {
        "input_mask": (flags & REAL).bool().long(),
        "segment_ids": (flags & SEGMENT_BITS).long(),
        "output_mask": ~(flags & TEXT).bool(),
    }


def _nodes(rows: Rows) -> Batch:
    is_context = torch.zeros_like(rows["concept_ids"], dtype=torch.bool)
    is_context[..., 0] = True
    return {
        "concept_ids": rows["concept_ids"].long(),
        "node_type_ids": rows["node_type_ids"].long(),
        "adj_lengths": rows["adj_lengths"].long(),
        "node_scores": rows["node_scores"][..., None],
        "special_nodes_mask": is_context,
    }


def _masked_text(ids: Tensor, flags: Tensor, is_special: Tensor, info: Info, augment: Augment, draws: Draws) -> Batch:
    # A special token that a text spells out is in no word, and the token after it starts a new one.
    in_word = (flags & IN_WORD).bool() & ~is_special
    starts_word = ((flags & STARTS_WORD).bool() | is_special.roll(1, -1)) & in_word
    words = Words.find(in_word.flatten(0, 1), starts_word.flatten(0, 1))
    choose = choose_spans if augment.span_mask else choose_words
    chosen = choose(words, augment.mask_prob, draws)
    inputs, labels = hide(ids.flatten(0, 1), chosen, info["mask_token_id"], info["vocab_size"], draws)
    return {"lm_input_ids": inputs.view_as(ids), "lm_labels": labels.view_as(ids)}


# Edges


@dataclass(frozen=True)
class _Edges:
    """The edges of all graphs in turn. They are most of a batch, so they stay narrow until `batch_keys`."""

    heads: Tensor  # slots within a graph
    tails: Tensor
    types: Tensor
    counts: Tensor  # [G] int64
    node_slots: int

    @classmethod
    def of(cls, rows: Rows, info: Info) -> "_Edges":
        counts = rows["edge_counts"].flatten().long()
        return cls(rows["heads"], rows["tails"], rows["edge_types"], counts, info["max_node_num"])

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
        return spread(graphs * self.node_slots, self.counts, len(self.types))

    def batch_keys(self) -> Batch:
        total, device = len(self.types), self.types.device
        index = empty((2, total), torch.int64, device)
        first_nodes = self.first_nodes()
        add_into(index[0], self.heads, first_nodes)
        add_into(index[1], self.tails, first_nodes)
        types = empty((total,), torch.int64, device).copy_(self.types)
        return {"edge_index": index, "edge_type": types, "edge_offsets": offsets_of(self.counts)}


def _link_prediction(rows: Rows, edges: _Edges, augment: Augment, draws: Draws) -> Batch:
    """Links to predict, each with negative nodes, and the edges that are left once most of those links are removed.

    A link is an edge that avoids the context node. Its two directions count apart.
    """
    forward_links = rows["link_counts"].flatten().long()
    links = 2 * forward_links
    predicted = (links.double() * augment.link_drop_probability).long().clamp(max=augment.link_drop_max_count)
    removed = (predicted.double() * (1 - augment.link_drop_probability_in_which_keep)).long()

    # Graph g's picks are the first `predicted[g]` of its row. Their order is random, so the first of them are a
    # uniform subset, and those are removed.
    picks = without_replacement(links, predicted, draws.of("links"))
    positions = _edge_positions(picks, forward_links, edges.counts)
    turn = torch.arange(picks.shape[1], device=picks.device)
    stays = torch.ones_like(edges.types, dtype=torch.bool)
    stays[positions[turn < removed[:, None]]] = False

    # The rest of each row is given a position past all edges, so that it is still last after sorting.
    is_pick = turn < predicted[:, None]
    in_edge_order = sorted_rows(positions.masked_fill(~is_pick, len(stays)))[is_pick]
    positives = edges.select(in_edge_order, predicted)

    first_nodes = positives.first_nodes()
    triples = [positives.heads.long() + first_nodes, positives.types.long(), positives.tails.long() + first_nodes]
    top_slots = rows["top_slots"].flatten().long()
    return edges.select(true_positions(stays), edges.counts - removed).batch_keys() | {
        "pos_triples": torch.stack(triples),
        "neg_nodes": _negatives(positives, first_nodes, top_slots, augment.link_negative_sample_size, draws),
        "triple_offsets": offsets_of(predicted),
    }


def _edge_positions(picks: Tensor, forward_links: Tensor, edge_counts: Tensor) -> Tensor:
    """From numbers among each graph's links to positions among the batch's edges.

    A graph's edges are its links, the context node's edges, and then the inverses of both in the same order.
    """
    context_edges = (edge_counts // 2 - forward_links)[:, None]
    is_inverse = picks >= forward_links[:, None]
    # An inverse link lies past the context node's edges. Multiplying by the mask is the quick way to add them.
    return offsets_of(edge_counts)[:-1, None] + picks + is_inverse * context_edges


def _negatives(positives: _Edges, first_nodes: Tensor, top_slots: Tensor, size: int, draws: Draws) -> Tensor:
    """[triples, size] nodes, uniform from each graph's slot 0 to its highest slot with an edge."""
    counts = positives.counts
    total, device = len(first_nodes), first_nodes.device
    graph = spread(torch.arange(len(counts), device=device), counts, total)
    number_in_graph = runs(torch.zeros_like(counts), counts, total)
    keys = draws.of("negatives").at(graph, number_in_graph).keys
    bounds = spread(top_slots.int() + 1, counts, total)[:, None]

    negatives = empty((total, size), torch.int64, device)
    if not total or not size:
        return negatives
    triples_at_once = max(CPU_DRAWS_AT_ONCE // size, 1) if device.type == "cpu" else total
    for start in range(0, total, triples_at_once):
        block = slice(start, start + triples_at_once)
        slots = Draws(keys[block]).below_few(bounds[block], size, positives.node_slots).to(first_nodes.dtype)
        negatives[block] = slots.add_(first_nodes[block, None])
    return negatives
