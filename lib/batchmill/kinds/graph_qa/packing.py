"""The batch step: framing texts and completing graphs, in integer operations that are exact on any device."""

from collections.abc import Mapping

import torch
from torch import Tensor

from batchmill.kinds.graph_qa.adjacency import CONTEXT_NODE, OTHER_NODE
from batchmill.kinds.graph_qa.tokens import CHOICE, CONTEXT, FRAMES, IN_WORD, REAL, STARTS_WORD, TEXT, Layout
from batchmill.ops.numpy_paths import interleave, spread
from batchmill.ops.pairs import cut_by_popping, cut_longest_first
from batchmill.ops.ragged import offsets_of, runs

Tensors = Mapping[str, Tensor]
CONTEXT_ID, UNUSED_ID = 0, 1


def pack_text(tokens: Tensors, choices: int, layout: Layout, max_length: int) -> dict[str, Tensor]:
    """`input_ids` and `token_flags`, both [questions, choices, max_length]."""
    lengths = {
        CONTEXT: tokens["context.lengths"].repeat_interleave(choices),
        CHOICE: tokens["choice_lengths"].long(),
    }
    starts = {
        CONTEXT: offsets_of(tokens["context.lengths"])[:-1].repeat_interleave(choices),
        CHOICE: offsets_of(lengths[CHOICE])[:-1],
    }
    values = {CONTEXT: tokens["context"], CHOICE: tokens["choices"]}
    cut = cut_by_popping if layout.family == "gpt" else cut_longest_first
    room = layout.room(max_length)
    kept = dict(zip((CONTEXT, CHOICE), cut(lengths[CONTEXT], lengths[CHOICE], room), strict=True))

    rows, device = len(kept[CHOICE]), kept[CHOICE].device
    ids = torch.full((rows * max_length,), layout.special_ids["pad"], device=device)
    flags = torch.zeros_like(ids, dtype=torch.uint8)
    cursor = torch.arange(rows, device=device) * max_length
    if layout.pad_left:
        cursor += room - kept[CONTEXT] - kept[CHOICE]
    for piece, segment in FRAMES[layout.family]:
        if piece in kept:
            total = int(kept[piece].sum())
            first = starts[piece] + (lengths[piece] - kept[piece]) * layout.cut_left
            slots = runs(cursor, kept[piece], total)
            ids[slots] = values[piece][runs(first, kept[piece], total)].long()
            flags[slots] = segment | REAL | TEXT
            cursor = cursor + kept[piece]
        else:
            ids[cursor] = layout.special_ids[piece]
            flags[cursor] = segment | REAL
            cursor = cursor + 1
    return {"input_ids": ids.view(-1, choices, max_length), "token_flags": flags.view(-1, choices, max_length)}


def mark_words(ids: Tensor, flags: Tensor, word_flags: Tensor) -> Tensor:
    """The flags with each token's place in a word. A word also starts after any token that is in none."""
    own = word_flags[ids] * (flags & TEXT != 0)
    in_word = own & IN_WORD != 0
    after_gap = in_word & ~torch.nn.functional.pad(in_word, (1, 0))[..., :-1]
    return flags | own | after_gap.to(torch.uint8) * STARTS_WORD


def pack_graphs(
    graphs: Tensors, real_choices: Tensor, choices: int, slots: int, forward_types: int
) -> dict[str, Tensor]:
    """A row for each question. A choice that is not real gets the context node alone."""
    is_real = torch.arange(choices, device=real_choices.device) < real_choices[:, None]

    def by_choice(name: str) -> Tensor:
        return graphs[name].new_zeros(is_real.shape).masked_scatter_(is_real, graphs[name])

    edge_counts, edges = 2 * by_choice("types.lengths"), _both_ways(graphs, forward_types)
    return {
        **_nodes(graphs, by_choice("concept_ids.lengths"), by_choice("context_score"), slots),
        **edges,
        **{f"{name}.lengths": edge_counts.sum(1) for name in edges},
        "real_choices": real_choices,
        "edge_counts": edge_counts,
        "link_counts": by_choice("link_count"),
        "top_slots": by_choice("top_slot"),
    }


def _nodes(graphs: Tensors, counts: Tensor, context_scores: Tensor, slots: int) -> dict[str, Tensor]:
    """Stored padded: that costs little beside the edges, and saves a sixth of a plain batch's time."""
    after_context = torch.arange(counts.numel(), device=counts.device) * slots + 1
    places = runs(after_context, counts.flatten(), len(graphs["concept_ids"]))

    def padded(values: Tensor, context: Tensor | int, unused: int) -> Tensor:
        nodes = values.new_full((*counts.shape, slots), unused)
        nodes.view(-1).index_copy_(0, places, values)
        nodes[..., 0] = context
        return nodes

    return {
        "concept_ids": padded(graphs["concept_ids"].long(), CONTEXT_ID, UNUSED_ID),
        "node_type_ids": padded(graphs["node_types"], CONTEXT_NODE, OTHER_NODE),
        "node_scores": padded(graphs["node_scores"], context_scores, 0),
        "adj_lengths": counts + 1,
    }


def _both_ways(graphs: Tensors, forward_types: int) -> dict[str, Tensor]:
    """Each graph's forward edges, then their inverses."""
    heads, tails, types, counts = (graphs[name] for name in ("heads", "tails", "types", "types.lengths"))
    inverse_types = types.to(torch.int16 if 2 * forward_types < 2**15 else torch.int64) + forward_types
    halves = torch.tensor([True, False], device=counts.device).repeat(len(counts))
    is_forward = spread(halves, counts.repeat_interleave(2), 2 * len(types))
    return {
        "heads": interleave(is_forward, heads, tails),
        "tails": interleave(is_forward, tails, heads),
        "edge_types": interleave(is_forward, types, inverse_types),
    }
