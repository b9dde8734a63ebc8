"""Stored rows to a batch, on whichever device they are. Only the cache's `info` says how."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from batchmill.kinds.text.description import target_keys
from batchmill.kinds.text.framing import STARTS_WORD
from batchmill.kinds.text.recipe import Masking
from batchmill.loading.request import Batch, Request
from batchmill.ops.devices import send
from batchmill.ops.draws import Draws
from batchmill.ops.masking import IGNORED, choose_each, hide
from batchmill.ops.numpy_paths import as_tensor, before, numpy_if_cpu

Rows = Mapping[str, Any]


def collate(request: Request) -> Batch:
    rows, info = request.rows, request.contents.manifest.info
    if "ids" not in rows:
        return _word_batch(rows, info)
    width = info["max_length"] if info["fixed_length"] else rows["ids"].shape[1]
    batch = _hub_batch(rows, info, width, gives_types(request))
    if info["objective"] == "masked":
        batch |= _masked(batch["input_ids"], request)
    batch |= _targets(rows, info, width) | _passage(rows, width)
    if info["task"] == "tagging" and _gives_word_starts(request):
        batch["word_starts"] = _column(rows, "word_flags", width) == STARTS_WORD
    return _padded_left(batch, width - rows["ids.lengths"]) if info["pad_left"] else batch


def _column(rows: Rows, name: str, width: int, fill: int = 0) -> Tensor:
    values = _padded_to(rows[name], width).long()
    if fill:
        values.masked_fill_(~before(rows[f"{name}.lengths"], width), fill)
    return values


def _padded_to(values: Tensor, width: int) -> Tensor:
    return torch.nn.functional.pad(values, (0, width - values.shape[1])) if values.shape[1] < width else values


def _word_batch(rows: Rows, info: Rows) -> Batch:
    batch, widths = {}, {}
    for index, name in enumerate(info["inputs"]):
        words = batch[f"{name}.{info['unit']}"] = rows[f"word {index}"].long()
        width = widths[name] = words.shape[1]
        batch[f"{name}.length"] = rows[f"word {index}.lengths"]
        if f"char {index}" in rows:
            batch[f"{name}.char"] = _chars(
                rows[f"char {index}"], rows[f"char_widths {index}"].long(), info["word_length"]
            )
        for number, feature in enumerate(info["features"]):
            if (column := f"feature {number} {index}") in rows:
                batch[f"{name}.{feature}"] = _column(rows, column, width)
    return batch | _targets(rows, info, widths[info["inputs"][0]]) | _passage(rows, widths.get("passage", 0))


def _chars(chars: Tensor, widths: Tensor, word_length: int | None) -> Tensor:
    """[B, L, W] from each row's characters, one token's after another, and the [B, L] characters in each token."""
    steps = torch.arange(word_length or (int(widths.max()) if widths.numel() else 0), device=widths.device)
    places = (widths.cumsum(1) - widths + 1)[..., None] + steps
    places.masked_fill_(steps >= widths[..., None], 0)  # place 0 holds the pad
    return torch.nn.functional.pad(chars.long(), (1, 0)).gather(1, places.flatten(1)).view_as(places)


def _targets(rows: Rows, info: Rows, width: int) -> Batch:
    task, keys = info["task"], target_keys(info)
    if task == "mrc":
        found = {key: rows[name] for key, name in zip(keys, ("first", "last", "answer"), strict=False) if name in rows}
        return {key: value if isinstance(value, list) else value.long() for key, value in found.items()}
    if "number 0" in rows:
        return {key: rows[f"number {target}"] for target, key in enumerate(keys)}
    if "labels 0" not in rows:
        return {}
    if task == "tagging":
        fill = IGNORED if "ids" in rows else 0
        return {key: _column(rows, f"labels {target}", width, fill) for target, key in enumerate(keys)}
    return {key: rows[f"labels {target}"].long() for target, key in enumerate(keys)}


def _passage(rows: Rows, width: int) -> Batch:
    if "passage" not in rows:
        return {}
    offsets = torch.stack([_column(rows, "begins", width), _column(rows, "ends", width)], 2)
    return {"passage.text": rows["passage"], "passage.offsets": offsets}


def _hub_batch(rows: Rows, info: Rows, width: int, has_types: bool) -> Batch:
    ids, lengths = _column(rows, "ids", width, info["pad_token_id"]), rows["ids.lengths"]
    real = before(lengths, width)
    if info["pack"]:
        positions = _position_ids(rows["documents"].long(), width)
        return {
            "input_ids": ids,
            "position_ids": positions,
            "labels": torch.where(real & (positions > 0), ids, IGNORED),
        }
    batch = {"input_ids": ids, "attention_mask": real.long()}
    if "types" in rows:
        batch["token_type_ids"] = _column(rows, "types", width, info["pad_token_type_id"])
    elif has_types:
        batch["token_type_ids"] = ~real * pad_type if (pad_type := info["pad_token_type_id"]) else torch.zeros_like(ids)
    return batch | ({"labels": torch.where(real, ids, IGNORED)} if info["objective"] == "causal" else {})


def _position_ids(documents: Tensor, width: int) -> Tensor:
    """[B, width] from the [B, D] lengths of each row's documents. A row's padding counts as one more."""
    ends = documents.cumsum(1)
    starts = ends.new_zeros(len(ends), width + 1).scatter_(1, ends, ends)[:, :width].cummax(1).values
    return torch.arange(width, device=ends.device) - starts


def gives_types(request: Request) -> bool:
    return "token_type_ids" in next(iter(request.contents.manifest.splits.values())).batch_keys


def _gives_word_starts(request: Request) -> bool:
    """Whether the labels alone may fail to show where the words start."""
    rows, split = request.rows, request.contents.manifest.splits.get(request.split)
    if split:
        return "word_starts" in split.batch_keys
    # New rows belong to no split.
    return "labels 0" not in rows or bool((rows["labels 0"][rows["word_flags"] == STARTS_WORD] == IGNORED).any())


def masking_of(request: Request) -> tuple[Masking, Draws]:
    """Without augmentation there are masks too, the same for every seed and epoch."""
    masking = request.augment or request.default_augment
    assert isinstance(masking, Masking)
    if request.augment:
        return masking, request.draws()
    return masking, Draws.for_samples(0, 0, send(request.positions, request.device)).of("fixed masks")


def _masked(ids: Tensor, request: Request) -> Batch:
    info, (masking, draws) = request.contents.manifest.info, masking_of(request)
    flags = _padded_to(request.rows["word_flags"], ids.shape[1])
    in_text = as_tensor(numpy_if_cpu(flags) > 0)
    # Where the start of a text was cut off, its first piece begins a word too.
    starts = (flags == STARTS_WORD) | (in_text & (in_text.cumsum(1) == 1)) if masking.whole_word else None
    is_special = torch.isin(ids, send(request.contents.special_ids, request.device))
    chosen = choose_each(in_text & ~is_special, starts, masking.mask_prob, draws)
    inputs, labels = hide(ids, chosen, info["mask_token_id"], info["vocab_size"], draws)
    return {"input_ids": inputs, "labels": labels}


def _padded_left(batch: Batch, padding: Tensor) -> Batch:
    width = batch["input_ids"].shape[1]
    source = (torch.arange(width, device=padding.device) - padding[:, None]) % max(width, 1)
    for key, value in batch.items():
        if isinstance(value, Tensor) and value.ndim > 1:
            batch[key] = value[torch.arange(len(value), device=value.device)[:, None], source]
        elif key in ("start_positions", "end_positions"):
            batch[key] = torch.where(value == IGNORED, IGNORED, value + padding)
    return batch
