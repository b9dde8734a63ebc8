"""What building and loading share: the names of a cache's tables and columns, its `info`, and the keys of its batches.

Each split has a table of samples. Their column `images` points to rows of one image table, which all splits share.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from batchmill.errors import InputError
from batchmill.kinds.image_text.pixels import View
from batchmill.kinds.image_text.processor import ProcessorFacts
from batchmill.kinds.image_text.recipe import MODEL_LENGTH, ImageTextRecipe
from batchmill.kinds.image_text.task_rules import CAPTIONING, MASK_PROB, WITH_CLASSES
from batchmill.kinds.image_text.tokenizing import TokenizerFacts
from batchmill.ops.ignored import IGNORED

IMAGE_TABLE = "shared/images"  # no split has a slash in its name

# A portion is the samples of one of BEiT-3's index files. Most are a whole split, and have its name.
# VQA's `val` is cut in two: the first portion is the split `val`, and the second joins `train`.
REST_VAL, TRAINABLE_VAL = "rest_val", "trainable_val"

IMAGE_KEYS = ("image", "image2")  # only NLVR2 has the second
NUMBER_KEYS = ("label", "image_id", "qid")  # one number for each sample, served as it is stored

NO_LABEL = IGNORED
NLVR2_LABELS = ["False", "True"]
VQA_SCORES = (0.0, 0.3, 0.6, 0.9, 1.0)  # of an answer with 0, 1, 2, 3 and more votes


def export_table(portion: str) -> str:
    """The table that the export reads. It has the names of a portion's images, and its uncut tokens."""
    return f"index/{portion}"


def cache_info(
    recipe: ImageTextRecipe,
    tokenizer: TokenizerFacts | None,
    labels: list[str] | None,
    processor: ProcessorFacts | None,
) -> dict[str, Any]:
    """`labels` are the classes or the answers, if the task has a vocabulary of them."""
    info = {key: getattr(recipe, key) for key in ("task", "input_size", "mean", "std", "exif")}
    if processor:
        view = processor.view
        info |= {"input_size": view.side, "mean": processor.mean, "std": processor.std, "processor": asdict(view)}
    elif recipe.task in WITH_CLASSES:
        info["crop_pct"] = recipe.crop_pct
    if tokenizer:
        info["max_length"] = _max_length(recipe, processor.positions if processor else None)
        for key in ("bos_token_id", "eos_token_id", "pad_token_id", "mask_token_id", "vocab_size"):
            info[key] = getattr(tokenizer, key)
        if tokenizer.added_tokens:
            info["added_tokens"] = tokenizer.added_tokens
    if labels is not None:
        info["labels"] = labels
    if recipe.task == "nlvr2":
        info["labels"] = NLVR2_LABELS
    return info


def _max_length(recipe: ImageTextRecipe, positions: int | None) -> int:
    if positions is None or recipe.max_length <= positions:
        return recipe.max_length
    if recipe.max_length != MODEL_LENGTH or positions < 3:
        raise InputError(f"`max_length` is {recipe.max_length:,}, and `model` takes at most {positions:,} tokens")
    return positions


def view_of(info: Mapping[str, Any]) -> View:
    if "processor" in info:
        return View(**info["processor"])
    side = info["input_size"]
    if "crop_pct" in info:
        return View(side, int(side / info["crop_pct"]), keeps_ratio=True)
    return View(side, side, keeps_ratio=False)


def masks_captions(info: Mapping[str, Any]) -> bool:
    return info["task"] in CAPTIONING and info.get("mask_token_id") is not None and "processor" not in info


def check_mask_prob(mask_prob: float | None, info: Mapping[str, Any]) -> None:
    """Every captioning recipe has the default, so only another value can have been asked for."""
    if mask_prob not in (None, MASK_PROB) and "max_length" in info and not masks_captions(info):
        cause = "the recipe has `model`" if "processor" in info else "the tokenizer has no mask token"
        raise InputError(f"in `augment`: `mask_prob` does not apply, as {cause}")


def batch_keys(info: Mapping[str, Any], columns: Collection[str]) -> dict[str, str]:
    """The dtype and shape of each key, for a split whose samples have these columns."""
    side = info["input_size"]
    if "processor" in info:
        return _model_keys(info, columns)
    keys = {key: f"float32 [B, 3, {side}, {side}]" for key in IMAGE_KEYS if key in columns}
    if "tokens" in columns:
        text_keys = ["language_tokens", "padding_mask"]
        if masks_captions(info):
            text_keys += ["masked_tokens", "language_masked_pos"]
        keys |= dict.fromkeys(text_keys, f"int64 [B, {info['max_length']}]")
    if "labels" in columns:
        # Such samples have a `qid` too, but BEiT-3 takes it only where there are no answers.
        return keys | {"labels": f"float32 [B, {len(info['labels'])}]"}
    return keys | {key: "int64 [B]" for key in NUMBER_KEYS if key in columns}


def _model_keys(info: Mapping[str, Any], columns: Collection[str]) -> dict[str, str]:
    """Only those that a Transformers model takes."""
    side = info["input_size"]
    keys = {"pixel_values": f"float32 [B, 3, {side}, {side}]"}
    if "tokens" in columns:
        text_keys = ["input_ids", "attention_mask"]
        if info["task"] in CAPTIONING:
            text_keys.append("labels")
        keys |= dict.fromkeys(text_keys, f"int64 [B, {info['max_length']}]")
    if "label" in columns:
        keys["labels"] = "int64 [B]"
    return keys
