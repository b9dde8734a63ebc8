"""Stored rows to a batch, on whichever device they are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from batchmill.kinds.graph_qa import edges
from batchmill.kinds.graph_qa.recipe import Augment
from batchmill.kinds.graph_qa.tokenizing import IN_WORD, REAL, SEGMENT_BITS, STARTS_WORD, TEXT
from batchmill.loading.request import Batch, Request
from batchmill.ops.draws import Draws
from batchmill.ops.masking import Words, choose_spans, choose_words, hide, is_among

Rows = Mapping[str, Any]  # by column, as `framing` makes them
Info = Mapping[str, Any]  # `cache.info`

GPT_IGNORED = -1  # in GPT's `lm_labels`, where no token follows


def collate(request: Request) -> Batch:
    rows, info = request.rows, request.contents.manifest.info
    if request.augment is None:
        return plain_batch(rows, info)

    choices = rows["input_ids"].shape[1]
    draws = request.draws().split(choices)
    batch = _text_and_nodes(rows, info)
    if info["tokenizer_family"] != "gpt":
        is_special = is_among(batch["input_ids"], request.contents.special_ids)
        batch |= _masked_text(batch["input_ids"], rows["token_flags"], is_special, info, request.augment, draws)
    return batch | edges.with_links(rows, info["max_node_num"], request.augment, draws)


def plain_batch(rows: Rows, info: Info) -> Batch:
    """The batch without augmentation."""
    return _text_and_nodes(rows, info) | edges.plain(rows, info["max_node_num"])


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
