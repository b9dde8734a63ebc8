"""The batch step: framing texts and completing graphs, in integer operations that are exact on any device."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from batchmill.kinds.graph_qa.tokens import CHOICE, CONTEXT, FRAMES, IN_WORD, REAL, STARTS_WORD, TEXT, Layout
from batchmill.ops.pairs import cut_by_popping, cut_longest_first
from batchmill.ops.ragged import offsets_of, runs
from batchmill.ops.shortcuts import interleave, spread

Tensors = Mapping[str, Any]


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


def pack_graphs(graphs: Tensors, real_choices: Tensor, choices: int, forward_types: int) -> dict[str, Tensor]:
    """A question's nodes and edges as one run each, and counts by choice. A choice that is not real has none."""
    is_real = torch.arange(choices, device=real_choices.device) < real_choices[:, None]

    def by_choice(values: Tensor) -> Tensor:
        return values.new_zeros(is_real.shape).masked_scatter_(is_real, values)

    forward = graphs["types.lengths"]
    heads, tails, types = graphs["heads"], graphs["tails"], graphs["types"]
    inverse_types = types.to(torch.int16 if 2 * forward_types < 2**15 else torch.int64) + forward_types
    halves = torch.tensor([True, False], device=forward.device).repeat(len(forward))
    is_forward = spread(halves, forward.repeat_interleave(2), 2 * len(types))
    node_counts, edge_counts = by_choice(graphs["concept_ids.lengths"]), by_choice(2 * forward)

    nodes = {name: graphs[name] for name in ("concept_ids", "node_types", "node_scores")}
    edges = {
        "heads": interleave(is_forward, heads, tails),
        "tails": interleave(is_forward, tails, heads),
        "edge_types": interleave(is_forward, types, inverse_types),
    }
    return {
        **nodes,
        **edges,
        **{f"{name}.lengths": node_counts.sum(1) for name in nodes},
        **{f"{name}.lengths": edge_counts.sum(1) for name in edges},
        "real_choices": real_choices,
        "node_counts": node_counts,
        "edge_counts": edge_counts,
        "context_scores": by_choice(graphs["context_score"]),
        "link_counts": by_choice(graphs["link_count"]),
        "top_slots": by_choice(graphs["top_slot"]),
    }
