"""`cache.decode`: a model's output as answers, classes or captions."""

from collections.abc import Sequence
from typing import Any

from batchmill.errors import InputError
from batchmill.kind import KindContents
from batchmill.kinds.image_text.tables import NO_LABEL
from batchmill.ops.outputs import chosen_ids, named


def decode(contents: KindContents, output: Any) -> Sequence[str | None]:
    """A model's ids or scores as answers or classes, and in a cache without labels as captions."""
    info = contents.manifest.info
    if info["task"] == "classification":
        return _classes(output, info["labels"])
    if labels := info.get("labels"):
        return named(chosen_ids(output, "[B]", len(labels)), labels)
    if info["task"] == "vqav2" or not contents.tokenizer:
        lack = "`answer_vocab`" if info["task"] == "vqav2" else "`tokenizer`"
        raise InputError(f"this cache cannot decode, as its recipe has no {lack}")
    ids = chosen_ids(output, "[B, L]", info["vocab_size"])
    is_caption = ids >= 0
    if info["eos_token_id"] is not None:
        is_end = ids == info["eos_token_id"]
        if info["bos_token_id"] == info["eos_token_id"]:  # as in GPT-2
            is_end[:, :1] = False
        is_caption &= is_end.cumsum(1) == 0
    return [
        contents.tokenizer.decode(row[is_kept].tolist(), skip_special_tokens=True)
        for row, is_kept in zip(ids, is_caption, strict=True)
    ]


def _classes(output: Any, classes: Sequence[str]) -> list[str | None]:
    if not classes:
        raise InputError("this cache cannot decode, as none of its splits has classes")
    ids = chosen_ids(output, "[B]", len(classes))
    names = iter(named(ids[ids != NO_LABEL], classes))
    return [None if label == NO_LABEL else next(names) for label in ids.tolist()]
