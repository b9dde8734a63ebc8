"""Ids back to what people read: a report's statistics, and a decoded sample."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.kind import KindContents
from batchmill.kind.measures import LabelUse, Measures, Sizes, unknown_id
from batchmill.kind.shown import Picture, Piece, Shown, masked_text
from batchmill.kinds.image_text.tables import IMAGE_KEYS, IMAGE_TABLE, NO_LABEL
from batchmill.loading.request import Batch

NOT_PREDICTED = -1


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = contents.manifest.info
    rows = contents.table(split).take(positions)
    inputs = [rows["images"]]
    sizes = {}
    tokens, unknown = None, None
    if "tokens" in rows:
        tokens = rows["tokens"][np.arange(info["max_length"]) < rows["length"][:, None]]
        unknown = unknown_id(contents.tokenizer)
        inputs.append(Ragged.from_lengths(tokens, rows["length"]))
        sizes["tokens in a text"] = Sizes(rows["length"], info["max_length"])
    image_sizes = contents.table(IMAGE_TABLE).take(rows["images"].ravel().astype(np.int64), only="size")["size"]
    sizes["pixels on an image's short side"] = Sizes(image_sizes.min(1))
    labels = rows["labels"].values if "labels" in rows else rows.get("label")
    use: LabelUse = "several" if "labels" in rows else "one"
    return Measures(inputs, sizes, labels, info.get("labels", ()), tokens, unknown, use)


def show(contents: KindContents, batch: Batch) -> Shown:
    info = contents.manifest.info
    if "pixel_values" in batch:
        batch = _with_usual_keys(batch)
    shown: dict[str, str | Sequence[Piece] | Picture] = {
        key: _picture(batch[key][0].numpy(), info) for key in IMAGE_KEYS if key in batch
    }
    if "language_tokens" in batch:
        shown["text"] = _shown_text(contents, batch)
    if "label" in batch:
        label = int(batch["label"][0])
        shown["label"] = "unknown" if label == NO_LABEL else info["labels"][label]
    if "labels" in batch:
        scores = batch["labels"][0]
        answers = scores.nonzero()[:, 0].tolist()
        shown["answers"] = ", ".join(f"{info['labels'][answer]} ({scores[answer]:.1f})" for answer in answers)
    return shown


def _with_usual_keys(of_model: Batch) -> Batch:
    batch = {"image": of_model["pixel_values"]}
    if "input_ids" in of_model:
        batch |= {"language_tokens": of_model["input_ids"], "padding_mask": 1 - of_model["attention_mask"]}
    elif "labels" in of_model:
        batch["label"] = of_model["labels"]
    return batch


def _picture(normalised: Array, info: Mapping[str, Any]) -> Picture:
    levels = (normalised.transpose(1, 2, 0) * info["std"] + info["mean"]) * 255
    return Picture(levels.round().clip(0, 255).astype(np.uint8))


def _shown_text(contents: KindContents, batch: Batch) -> list[Piece]:
    spell = partial(_spelled, contents)
    is_real = batch["padding_mask"][0] == 0
    tokens = batch["language_tokens"][0][is_real]
    if "masked_tokens" not in batch:
        return masked_text(spell, tokens.tolist())
    targets = tokens.where(batch["language_masked_pos"][0][is_real] > 0, NOT_PREDICTED)
    return masked_text(spell, batch["masked_tokens"][0][is_real].tolist(), targets.tolist())


def _spelled(contents: KindContents, ids: list[int]) -> str:
    """Special tokens are named here, since a sentencepiece model has no text for them."""
    special_names = {contents.tokenizer.unk_token_id: "<unk>"}
    for name in ("bos", "eos", "mask"):
        special_names[contents.manifest.info[f"{name}_token_id"]] = f"<{name}>"
    words: list[str] = []
    for is_special, run in groupby(ids, lambda token: token in special_names):
        if is_special:
            words += [special_names[token] for token in run]
        else:
            words.append(contents.tokenizer.decode(list(run)))
    return " ".join(words)
