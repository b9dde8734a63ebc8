"""Framing tokens and graphs as rows of fixed width, for the batch step and for `encode`.

It takes only integer operations, so the result is the same on any device.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from batchmill.kinds.graph_qa.adjacency import CONTEXT_NODE, OTHER_NODE
from batchmill.kinds.graph_qa.tokenizing import (
    CHOICE,
    CONTEXT,
    FRAMES,
    IN_WORD,
    REAL,
    STARTS_WORD,
    TEXT,
    Layout,
)
from batchmill.ops.numpy_paths import interleave, spread
from batchmill.ops.pairs import cut_by_popping, cut_longest_first
from batchmill.ops.ragged import offsets_of, runs

Tensors = Mapping[str, Tensor]  # columns on a device; a ragged column `x` comes with `x.lengths`
CONTEXT_ID, UNUSED_ID = 0, 1  # in `concept_ids`


class _Text(NamedTuple):
    """One of the two texts of each row: row i has `lengths[i]` of the ids, from `starts[i]` on."""

    ids: Tensor
    starts: Tensor
    lengths: Tensor


# Texts


def frame_text(tokens: Tensors, choices: int, layout: Layout, max_length: int) -> dict[str, Tensor]:
    """`input_ids` and `token_flags`, both [questions, choices, max_length], from what `tokenize` gives."""
    room = max_length - layout.special_token_count
    texts = _cut_texts(tokens, choices, layout, room)
    rows, device = len(texts[CHOICE].lengths), texts[CHOICE].lengths.device
    ids = torch.full((rows * max_length,), layout.special_ids["pad"], device=device)
    flags = torch.zeros_like(ids, dtype=torch.uint8)

    # Each piece of the frame is written into all rows at once. The cursor holds every row's next free place.
    cursor = torch.arange(rows, device=device) * max_length
    if layout.pad_left:
        cursor += room - texts[CONTEXT].lengths - texts[CHOICE].lengths
    for piece in FRAMES[layout.family]:
        if piece.name in texts:
            text = texts[piece.name]
            total = int(text.lengths.sum())
            places = runs(cursor, text.lengths, total)
            ids[places] = text.ids[runs(text.starts, text.lengths, total)].long()
            flags[places] = piece.segment | REAL | TEXT
            cursor = cursor + text.lengths
        else:
            ids[cursor] = layout.special_ids[piece.name]
            flags[cursor] = piece.segment | REAL
            cursor = cursor + 1
    return {"input_ids": ids.view(-1, choices, max_length), "token_flags": flags.view(-1, choices, max_length)}


def _cut_texts(tokens: Tensors, choices: int, layout: Layout, room: int) -> dict[str, _Text]:
    """A row for each choice, with its question's context, cut so that the two texts together fit the room."""
    context_lengths = tokens["context.lengths"].repeat_interleave(choices)
    context_starts = offsets_of(tokens["context.lengths"])[:-1].repeat_interleave(choices)
    choice_lengths = tokens["choice_lengths"].long()
    choice_starts = offsets_of(choice_lengths)[:-1]

    cut = cut_by_popping if layout.family == "gpt" else cut_longest_first
    context_kept, choice_kept = cut(context_lengths, choice_lengths, room)
    if layout.cut_left:
        context_starts = context_starts + (context_lengths - context_kept)
        choice_starts = choice_starts + (choice_lengths - choice_kept)
    return {
        CONTEXT: _Text(tokens["context"], context_starts, context_kept),
        CHOICE: _Text(tokens["choices"], choice_starts, choice_kept),
    }


def mark_words(ids: Tensor, flags: Tensor, flags_by_id: Tensor) -> Tensor:
    """The flags with IN_WORD and STARTS_WORD added. A word also starts after any token that is in none."""
    word_flags = flags_by_id[ids] * ((flags & TEXT) != 0)  # the mask clears them outside the two texts
    in_word = (word_flags & IN_WORD) != 0
    previous_in_word = torch.nn.functional.pad(in_word, (1, 0))[..., :-1]
    follows_gap = in_word & ~previous_in_word
    return flags | word_flags | (follows_gap.to(torch.uint8) * STARTS_WORD)


# Graphs


def frame_graphs(
    graphs: Tensors, real_choices: Tensor, choices: int, node_slots: int, forward_types: int
) -> dict[str, Tensor]:
    """A row for each question, from what `prune` gives.

    A question has `real_choices` of the graphs. The choices that pad it get the context node alone.
    """
    is_real = torch.arange(choices, device=real_choices.device) < real_choices[:, None]

    def by_choice(name: str) -> Tensor:
        """A column with one value for each graph, as [questions, choices] with 0 for padding."""
        return graphs[name].new_zeros(is_real.shape).masked_scatter_(is_real, graphs[name])

    edges = _both_ways(graphs, forward_types)
    edge_counts = 2 * by_choice("types.lengths")
    return {
        **_padded_nodes(graphs, by_choice("concept_ids.lengths"), by_choice("context_score"), node_slots),
        **edges,
        **{f"{name}.lengths": edge_counts.sum(1) for name in edges},
        "real_choices": real_choices,
        "edge_counts": edge_counts,
        "link_counts": by_choice("link_count"),
        "top_slots": by_choice("top_slot"),
    }


def _padded_nodes(graphs: Tensors, counts: Tensor, context_scores: Tensor, node_slots: int) -> dict[str, Tensor]:
    """Nodes are stored padded. That costs little beside the edges, and saves a sixth of a plain batch's time."""
    after_context = torch.arange(counts.numel(), device=counts.device) * node_slots + 1
    places = runs(after_context, counts.flatten(), len(graphs["concept_ids"]))

    def padded(values: Tensor, context: Tensor | int, unused: int) -> Tensor:
        nodes = values.new_full((*counts.shape, node_slots), unused)
        nodes.view(-1).index_copy_(0, places, values)
        nodes[..., 0] = context
        return nodes

    return {
        "concept_ids": padded(graphs["concept_ids"].long(), context=CONTEXT_ID, unused=UNUSED_ID),
        "node_type_ids": padded(graphs["node_types"], context=CONTEXT_NODE, unused=OTHER_NODE),
        "node_scores": padded(graphs["node_scores"], context=context_scores, unused=0),
        "adj_lengths": counts + 1,
    }


def _both_ways(graphs: Tensors, forward_types: int) -> dict[str, Tensor]:
    """Each graph's forward edges, and then their inverses."""
    types, counts = graphs["types"], graphs["types.lengths"]
    fits_int16 = 2 * forward_types < 2**15
    inverse_types = types.to(torch.int16 if fits_int16 else torch.int64) + forward_types
    half_is_forward = torch.tensor([True, False], device=counts.device).repeat(len(counts))
    is_forward = spread(half_is_forward, counts.repeat_interleave(2), 2 * len(types))
    return {
        "heads": interleave(is_forward, graphs["heads"], graphs["tails"]),
        "tails": interleave(is_forward, graphs["tails"], graphs["heads"]),
        "edge_types": interleave(is_forward, types, inverse_types),
    }
