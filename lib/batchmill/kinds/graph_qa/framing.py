"""Framing tokens and graphs as rows of fixed width, for the batch step and for `encode`.

It takes only integer operations, so the result is the same on any device.
"""

from collections.abc import Mapping
from typing import NamedTuple

from batchmill.kinds.graph_qa.adjacency import CONTEXT_NODE, OTHER_NODE
from batchmill.kinds.graph_qa.tokenizing import CHOICE, CONTEXT, FRAMES, IN_WORD, REAL, STARTS_WORD, TEXT, Layout
from batchmill.ops.either import Values, as_type, count_up, filled, library_of, long, offsets_of, padded, repeated, runs
from batchmill.ops.pairs import cut_by_popping, cut_longest_first

Placed = Mapping[str, Values]  # columns on a device; a ragged column `x` comes with `x.lengths`
CONTEXT_ID, UNUSED_ID = 0, 1  # in `concept_ids`


class _Text(NamedTuple):
    """One of the two texts of each row: row i has `lengths[i]` of the ids, from `starts[i]` on."""

    ids: Values
    starts: Values
    lengths: Values


# Texts


def frame_text(tokens: Placed, choices: int, layout: Layout, max_length: int) -> dict[str, Values]:
    """`input_ids` and `token_flags`, both [questions, choices, max_length], from what `tokenize` gives."""
    room = max_length - layout.special_token_count
    texts = _cut_texts(tokens, choices, layout, room)
    rows = len(texts[CHOICE].lengths)
    ids = filled((rows * max_length,), layout.special_ids["pad"], like=texts[CHOICE].lengths)
    library = library_of(ids)
    flags = library.zeros_like(ids, dtype=library.uint8)

    # Each piece of the frame is written into all rows at once. The cursor holds every row's next free place.
    cursor = count_up(rows, beside=ids) * max_length
    if layout.pad_left:
        cursor += room - texts[CONTEXT].lengths - texts[CHOICE].lengths
    for piece in FRAMES[layout.family]:
        if piece.name in texts:
            text = texts[piece.name]
            total = int(text.lengths.sum())
            places = runs(cursor, text.lengths, total)
            ids[places] = long(text.ids[runs(text.starts, text.lengths, total)])
            flags[places] = piece.segment | REAL | TEXT
            cursor = cursor + text.lengths
        else:
            ids[cursor] = layout.special_ids[piece.name]
            flags[cursor] = piece.segment | REAL
            cursor = cursor + 1
    return {"input_ids": ids.reshape(-1, choices, max_length), "token_flags": flags.reshape(-1, choices, max_length)}


def _cut_texts(tokens: Placed, choices: int, layout: Layout, room: int) -> dict[str, _Text]:
    """A row for each choice, with its question's context, cut so that the two texts together fit the room."""
    choice_lengths = long(tokens["choice_lengths"])
    context_lengths = repeated(tokens["context.lengths"], choices, len(choice_lengths))
    context_starts = repeated(offsets_of(tokens["context.lengths"])[:-1], choices, len(choice_lengths))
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


def mark_words(ids: Values, flags: Values, flags_by_id: Values) -> Values:
    """The flags with IN_WORD and STARTS_WORD added. A word also starts after any token that is in none."""
    word_flags = flags_by_id[ids] * ((flags & TEXT) != 0)  # the mask clears them outside the two texts
    in_word = (word_flags & IN_WORD) != 0
    previous_in_word = padded(in_word, 1, 0)[..., :-1]
    follows_gap = in_word & ~previous_in_word
    return flags | word_flags | (as_type(follows_gap, "uint8") * STARTS_WORD)


# Graphs


def frame_graphs(
    graphs: Placed, real_choices: Values, choices: int, node_slots: int, forward_types: int
) -> dict[str, Values]:
    """A row for each question, from what `prune` gives.

    A question has `real_choices` of the graphs. The choices that pad it get the context node alone.
    """
    is_real = count_up(choices, beside=real_choices) < real_choices[:, None]

    def by_choice(name: str) -> Values:
        """A column with one value for each graph, as [questions, choices] with 0 for padding."""
        values = filled(is_real.shape, 0, like=graphs[name])
        values[is_real] = graphs[name]
        return values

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


def _padded_nodes(graphs: Placed, counts: Values, context_scores: Values, node_slots: int) -> dict[str, Values]:
    """Nodes are stored padded. That costs little beside the edges, and saves a sixth of a plain batch's time."""
    after_context = count_up(len(counts.flatten()), beside=counts) * node_slots + 1
    places = runs(after_context, counts.flatten(), len(graphs["concept_ids"]))

    def in_slots(values: Values, context: Values | int, unused: int) -> Values:
        nodes = filled((*counts.shape, node_slots), unused, like=values)
        nodes.reshape(-1)[places] = values
        nodes[..., 0] = context
        return nodes

    return {
        "concept_ids": in_slots(long(graphs["concept_ids"]), context=CONTEXT_ID, unused=UNUSED_ID),
        "node_type_ids": in_slots(graphs["node_types"], context=CONTEXT_NODE, unused=OTHER_NODE),
        "node_scores": in_slots(graphs["node_scores"], context=context_scores, unused=0),
        "adj_lengths": counts + 1,
    }


def _both_ways(graphs: Placed, forward_types: int) -> dict[str, Values]:
    """Each graph's forward edges, and then their inverses."""
    types, counts = graphs["types"], graphs["types.lengths"]
    fits_int16 = 2 * forward_types < 2**15
    inverse_types = as_type(types, "int16" if fits_int16 else "int64") + forward_types
    half_is_forward = count_up(2 * len(counts), beside=counts) % 2 == 0
    is_forward = repeated(half_is_forward, repeated(counts, 2, len(half_is_forward)), 2 * len(types))
    is_inverse = ~is_forward

    def interleaved(forward: Values, inverse: Values) -> Values:
        library = library_of(forward)
        dtype = library.promote_types(forward.dtype, inverse.dtype)
        merged = library.empty(len(is_forward), dtype=dtype, device=forward.device)
        merged[is_forward] = library.asarray(forward, dtype=dtype, device=forward.device)
        merged[is_inverse] = library.asarray(inverse, dtype=dtype, device=forward.device)
        return merged

    return {
        "heads": interleaved(graphs["heads"], graphs["tails"]),
        "tails": interleaved(graphs["tails"], graphs["heads"]),
        "edge_types": interleaved(types, inverse_types),
    }
