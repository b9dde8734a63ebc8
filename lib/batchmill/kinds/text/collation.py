"""Stored rows to a batch, on whichever device they are. Only the cache's `info` says how.

A ragged column `x` arrives as a matrix that is padded with zeros, together with `x.lengths`.
"""

from typing import Any

import torch
from torch import Tensor

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.columns.padding import Padded
from batchmill.kinds.text.names import POSITION_KEYS
from batchmill.kinds.text.recipe import Masking
from batchmill.kinds.text.tables import PAD, STARTS_WORD, Info, target_keys
from batchmill.loading.request import Batch, Request
from batchmill.loading.served import BatchJobs
from batchmill.ops import token_loop
from batchmill.ops.devices import send
from batchmill.ops.draws import Draws
from batchmill.ops.ignored import IGNORED
from batchmill.ops.masking import choose_each, hide, is_among
from batchmill.ops.token_rows import Rows, before, padded_column, padded_left, padded_to, position_ids


def collate(request: Request) -> Batch:
    if "ids" in request.rows:
        return _hub_batch(request)
    return _word_batch(request)


def lengths(contents: Contents, split: str, positions: Array) -> Array | None:
    """What to bucket by. With several inputs, it is the sum of their lengths."""
    table = contents.table(split)
    if contents.manifest.info.get("fixed_length"):
        return None
    names = [name for name in table.ragged if name == "ids" or name.startswith("word ")]
    return table.total_lengths(names, positions)


# With a word tokenizer.


def _word_batch(request: Request) -> Batch:
    rows, info = request.rows, request.contents.manifest.info
    batch, widths = {}, {}
    for index, name in enumerate(info["inputs"]):
        words = rows[f"word {index}"].long()
        widths[name] = words.shape[1]
        batch[f"{name}.{info['unit']}"] = words
        batch[f"{name}.length"] = rows[f"word {index}.lengths"]
        if f"char {index}" in rows:
            char_widths = rows[f"char_widths {index}"].long()
            batch[f"{name}.char"] = _chars(rows[f"char {index}"], char_widths, info["word_length"])
        for number, feature in enumerate(info["features"]):
            if (column := f"feature {number} {index}") in rows:
                batch[f"{name}.{feature}"] = padded_column(rows, column, widths[name])
    return batch | _targets(rows, info, widths[info["inputs"][0]]) | _passage(request, widths.get("passage", 0))


def _chars(chars: Tensor, widths: Tensor, word_length: int | None) -> Tensor:
    """[B, L, W] from each row's characters, one token's after another, and the [B, L] characters in each token."""
    if not word_length:
        word_length = int(widths.max()) if widths.numel() else 0
    after_a_pad = torch.nn.functional.pad(chars.long(), (1, 0))
    steps = torch.arange(word_length, device=widths.device)
    places = (widths.cumsum(1) - widths + 1)[..., None] + steps
    places.masked_fill_(steps >= widths[..., None], 0)  # past a token's end, take the pad
    return after_a_pad.gather(1, places.flatten(1)).view_as(places)


# With a Hugging Face tokenizer.


def _hub_batch(request: Request) -> Batch:
    rows, info = request.rows, request.contents.manifest.info
    width = info["max_length"] if info["fixed_length"] else rows["ids"].shape[1]
    batch = _hub_inputs(rows, info, width, _gives_types(request))
    if info["objective"] == "masked":
        batch |= _masked(batch["input_ids"], request)
    batch |= _targets(rows, info, width) | _passage(request, width)
    if info["task"] == "tagging" and _gives_word_starts(request):
        batch["word_starts"] = padded_column(rows, "word_flags", width) == STARTS_WORD
    if "first_word" in rows:
        batch["first_word"] = rows["first_word"].long()
    if not info["pad_left"]:
        return batch
    not_by_token = target_keys(info) if info["task"] == "multi_label" else ()
    by_token = {key: value for key, value in batch.items() if key not in not_by_token}
    return batch | _padded_left(by_token, width - rows["ids.lengths"])


def _hub_inputs(rows: Rows, info: Info, width: int, gives_types: bool) -> Batch:
    """For the causal objective, with the labels."""
    ids = padded_column(rows, "ids", width, info["pad_token_id"])
    real = before(rows["ids.lengths"], width)
    if info["pack"]:
        positions = position_ids(rows["documents"].long(), width)
        labels = torch.where(real & (positions > 0), ids, IGNORED)
        return {"input_ids": ids, "position_ids": positions, "labels": labels}
    batch = {"input_ids": ids, "attention_mask": real.long()}
    pad_type = info["pad_token_type_id"]
    if "types" in rows:
        batch["token_type_ids"] = padded_column(rows, "types", width, pad_type)
    elif gives_types:  # none are stored, since all real tokens have type 0
        batch["token_type_ids"] = torch.where(real, 0, pad_type) if pad_type else torch.zeros_like(ids)
    if info["objective"] == "causal":
        batch["labels"] = torch.where(real, ids, IGNORED)
    return batch


def _gives_types(request: Request) -> bool:
    any_split = next(iter(request.contents.manifest.splits.values()))
    return "token_type_ids" in any_split.batch_keys


def _gives_word_starts(request: Request) -> bool:
    """Whether the labels alone may fail to show where the words start."""
    if split := request.contents.manifest.splits.get(request.split):
        return "word_starts" in split.batch_keys
    rows = request.rows  # new ones, which belong to no split
    if "labels 0" not in rows:
        return True
    tags_of_words = rows["labels 0"][rows["word_flags"] == STARTS_WORD]
    return bool((tags_of_words == IGNORED).any())


def _padded_left(batch: Batch, padding: Tensor) -> Batch:
    for key, value in batch.items():
        if isinstance(value, Tensor) and value.ndim > 1:
            batch[key] = padded_left(value, padding)
        elif key in POSITION_KEYS:
            batch[key] = torch.where(value == IGNORED, IGNORED, value + padding)
    return batch


# With either.


def _targets(rows: Rows, info: Info, width: int) -> Batch:
    keys = target_keys(info)
    if info["task"] == "mrc":
        columns = zip(keys, ("first", "last", "answer"), strict=False)
        stored = {key: rows[name] for key, name in columns if name in rows}
        return {key: value if isinstance(value, list) else value.long() for key, value in stored.items()}
    if "number 0" in rows:
        return {key: rows[f"number {target}"] for target, key in enumerate(keys)}
    if "labels 0" not in rows:
        return {}
    if info["task"] == "multi_label":
        return {keys[0]: _label_flags(rows, info["num_labels"])}
    if info["task"] == "tagging":
        fill = IGNORED if "ids" in rows else PAD
        return {key: padded_column(rows, f"labels {target}", width, fill) for target, key in enumerate(keys)}
    return {key: rows[f"labels {target}"].long() for target, key in enumerate(keys)}


def _label_flags(rows: Rows, num_labels: int) -> Tensor:
    """[B, labels] as float32, with 1 for each of a row's labels."""
    width = rows["labels 0"].shape[1]
    ids = padded_column(rows, "labels 0", width, fill=num_labels)  # padding marks a spare last column
    flags = ids.new_zeros(len(ids), num_labels + 1, dtype=torch.float32).scatter_(1, ids, 1.0)
    return flags[:, :num_labels].contiguous()


def _passage(request: Request, width: int) -> Batch:
    rows = request.rows
    if "passage" not in rows:
        return {}
    offsets = torch.stack([padded_column(rows, "begins", width), padded_column(rows, "ends", width)], 2)
    return {"passage.text": _passage_texts(request), "passage.offsets": offsets}


def _passage_texts(request: Request) -> Any:
    """Of a row's windows, only the first stores the passage."""
    rows = request.rows
    if "window" not in rows:
        return rows["passage"]
    first_windows = request.positions - rows["window"].cpu().numpy()
    if request.split not in request.contents.manifest.splits:  # new rows, whose windows are all here
        return [rows["passage"][position] for position in first_windows.tolist()]
    return request.contents.table(request.split).take(first_windows, only="passage")["passage"]


# The masked objective.


def _masked(ids: Tensor, request: Request) -> Batch:
    info = request.contents.manifest.info
    masking = _masking_of(request)
    draws = _mask_draws(request)
    flags = padded_to(request.rows["word_flags"], ids.shape[1])
    in_text = flags > 0
    word_starts = None
    if masking.whole_word:  # where the start of a text was cut off, its first piece begins a word too
        word_starts = (flags == STARTS_WORD) | (in_text & (in_text.cumsum(1) == 1))
    is_special = is_among(ids, request.contents.special_ids)
    chosen = choose_each(in_text & ~is_special, word_starts, masking.mask_prob, draws)
    inputs, labels = hide(ids, chosen, info["mask_token_id"], info["vocab_size"], draws)
    return {"input_ids": inputs, "labels": labels}


def _masking_of(request: Request) -> Masking:
    masking = request.augment or request.default_augment
    assert isinstance(masking, Masking)
    return masking


def _mask_draws(request: Request) -> Draws:
    """Without augmentation there are masks too, the same for every seed and epoch."""
    if request.augment:
        return request.draws()
    return Draws.for_samples(0, 0, send(request.positions, request.device)).of("fixed masks")


def compiled_jobs(request: Request, columns: Columns, batch_size: int) -> BatchJobs | None:
    """For masked rows that each hold one text, and are padded on the right."""
    info = request.contents.manifest.info
    ids, flags = columns.get("ids"), columns.get("word_flags")
    if info.get("objective") != "masked" or "types" in columns:
        return None
    if any(info[key] for key in ("pack", "pad_left", "fixed_length", "pad_token_type_id")):
        return None
    if not token_loop.takes(ids) or not isinstance(flags, Padded):
        return None
    masking = _masking_of(request)
    masks = token_loop.Masks(
        flags,
        starts_word=STARTS_WORD if masking.whole_word else 0,
        share=masking.mask_prob,
        special_ids=request.contents.special_ids,
        mask_id=info["mask_token_id"],
        vocab_size=info["vocab_size"],
        draws=_mask_draws(request),
    )
    keys = token_loop.Keys(attention_mask=True, token_type_ids=_gives_types(request))
    return token_loop.token_jobs(ids, batch_size, info["pad_token_id"], keys, masks)
