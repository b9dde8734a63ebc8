"""What a report says and shows of an image_text cache."""

from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Picture, Shown, masked_text
from batchmill.kinds.image_text.samples import IMAGE_KEYS, NO_LABEL
from batchmill.kinds.image_text.tables import IMAGE_TABLE
from batchmill.loading.request import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info, rows = contents.manifest.info, contents.table(split).take(positions)
    sides = contents.table(IMAGE_TABLE).take(rows["images"].ravel().astype(np.int64), only="size")["size"]
    inputs, sizes, tokens, unknown = [rows["images"]], {}, None, None
    if "tokens" in rows:
        tokens = rows["tokens"][np.arange(info["max_length"]) < rows["length"][:, None]]
        inputs.append(Ragged.from_lengths(tokens, rows["length"]))
        sizes["tokens in a text"], unknown = Sizes(rows["length"], info["max_length"]), unknown_id(contents.tokenizer)
    sizes["pixels on an image's short side"] = Sizes(sides.min(1))
    labels = rows["labels"].values if "labels" in rows else rows.get("label")
    return Measures(inputs, sizes, labels, info.get("labels", ()), tokens, unknown)


def show(contents: KindContents, batch: Batch) -> Shown:
    info = contents.manifest.info
    shown: dict[str, Any] = {key: _picture(batch[key][0].numpy(), info) for key in IMAGE_KEYS if key in batch}
    if "language_tokens" in batch:
        real = batch["padding_mask"][0] == 0
        ids, targets = batch["language_tokens"][0][real].tolist(), None
        if "masked_tokens" in batch:
            ids = batch["masked_tokens"][0][real].tolist()
            targets = batch["language_tokens"].where(batch["language_masked_pos"] > 0, -1)[0][real].tolist()
        shown["text"] = masked_text(partial(_decoded, contents), ids, targets)
    if "label" in batch:
        label = int(batch["label"][0])
        shown["label"] = "unknown" if label == NO_LABEL else info["labels"][label]
    if "labels" in batch:
        scores = batch["labels"][0]
        shown["answers"] = ", ".join(f"{info['labels'][n]} ({scores[n]:.1f})" for n in scores.nonzero()[:, 0].tolist())
    return shown


def _decoded(contents: KindContents, ids: list[int]) -> str:
    """A sentencepiece model has no text for these."""
    names = {contents.manifest.info[f"{name}_token_id"]: f"<{name}>" for name in ("bos", "eos", "mask")}
    names = {contents.tokenizer.unk_token_id: "<unk>"} | names
    runs = groupby(ids, names.__contains__)
    return " ".join(
        " ".join(map(names.__getitem__, run)) if is_named else contents.tokenizer.decode(list(run))
        for is_named, run in runs
    )


def _picture(normalised: Array, info: Any) -> Picture:
    levels = (normalised.transpose(1, 2, 0) * info["std"] + info["mean"]) * 255
    return Picture(levels.round().clip(0, 255).astype(np.uint8))
