"""Stored rows to a batch, on whichever device they are. G = B * C graphs; graph g has the nodes from g * N."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from batchmill.kinds.graph_qa.edges import Edges
from batchmill.kinds.graph_qa.links import drop_links
from batchmill.kinds.graph_qa.recipe import Augment
from batchmill.kinds.graph_qa.tokens import IN_WORD, REAL, SEGMENT_BITS, STARTS_WORD, TEXT
from batchmill.loading.request import Batch, Request
from batchmill.ops.devices import send
from batchmill.ops.draws import Draws
from batchmill.ops.masking import Words, choose_spans, choose_words, hide

Rows = Mapping[str, Any]
GPT_IGNORED = -1


def collate(request: Request) -> Batch:
    rows, info = request.rows, request.contents.manifest.info
    if request.augment is None:
        return plain_batch(rows, info)
    draws = request.draws().split(rows["input_ids"].shape[1])
    batch = _text_and_nodes(rows, info)
    if info["tokenizer_family"] != "gpt":
        is_special = torch.isin(batch["input_ids"], send(request.contents.special_ids, request.device))
        batch |= _masked_text(batch["input_ids"], rows["token_flags"], is_special, info, request.augment, draws)
    link_counts, top_slots = (rows[name].flatten().long() for name in ("link_counts", "top_slots"))
    return batch | drop_links(_edges(rows, info), link_counts, top_slots, request.augment, draws)


def plain_batch(rows: Rows, info: Rows) -> Batch:
    return _text_and_nodes(rows, info) | _edges(rows, info).batch_keys()


def _text_and_nodes(rows: Rows, info: Rows) -> Batch:
    ids = rows["input_ids"].long()
    batch = {"qids": rows["qids"], "labels": rows["labels"].long(), "input_ids": ids}
    if info["has_choice_mask"]:
        batch["choice_mask"] = torch.arange(ids.shape[1], device=ids.device) < rows["real_choices"][:, None]
    text = _gpt_text if info["tokenizer_family"] == "gpt" else _encoder_text
    return batch | text(ids, rows["token_flags"]) | _nodes(rows)


def _encoder_text(_ids: Tensor, flags: Tensor) -> Batch:
    return {
        "input_mask": (flags & REAL).bool().long(),
        "segment_ids": (flags & SEGMENT_BITS).long(),
        "output_mask": ~(flags & TEXT).bool(),
    }


def _gpt_text(ids: Tensor, flags: Tensor) -> Batch:
    real = (flags & REAL).bool()
    following = torch.where(real, ids, GPT_IGNORED)[..., 1:]
    return {"mc_token_ids": real.sum(2) - 1, "lm_labels": torch.nn.functional.pad(following, (0, 1), value=GPT_IGNORED)}


def _masked_text(ids: Tensor, flags: Tensor, is_special: Tensor, info: Rows, augment: Augment, draws: Draws) -> Batch:
    """A special token that a text spells is in no word, and ends the one before it."""
    starts = (flags & STARTS_WORD).bool() | is_special.roll(1, -1)
    in_word = (flags & IN_WORD).bool() & ~is_special
    words = Words.find(in_word.flatten(0, 1), (starts & in_word).flatten(0, 1))
    chosen = (choose_spans if augment.span_mask else choose_words)(words, augment.mask_prob, draws)
    inputs, labels = hide(ids.flatten(0, 1), chosen, info["mask_token_id"], info["vocab_size"], draws)
    return {"lm_input_ids": inputs.view_as(ids), "lm_labels": labels.view_as(ids)}


def _nodes(rows: Rows) -> Batch:
    is_context = torch.zeros_like(rows["concept_ids"], dtype=torch.bool)
    is_context[..., 0] = True
    integers = {name: rows[name].long() for name in ("concept_ids", "node_type_ids", "adj_lengths")}
    return integers | {"node_scores": rows["node_scores"][..., None], "special_nodes_mask": is_context}


def _edges(rows: Rows, info: Rows) -> Edges:
    counts = rows["edge_counts"].flatten().long()
    return Edges(rows["heads"], rows["tails"], rows["edge_types"], counts, info["max_node_num"])
