"""`cache.decode`: a model's output as answers, classes or captions."""

from typing import Any

from batchmill.errors import InputError
from batchmill.kind import KindContents
from batchmill.ops.outputs import chosen_ids, named


def decode(contents: KindContents, output: Any) -> list[str]:
    """A model's ids or scores as answers or classes, and in a cache without labels as captions."""
    info = contents.manifest.info
    if labels := info.get("labels"):
        return named(chosen_ids(output, "[B]", len(labels)), labels)
    if info["task"] == "vqav2" or not contents.tokenizer:
        lack = "`answer_vocab`" if info["task"] == "vqav2" else "`tokenizer`"
        raise InputError(f"this cache cannot decode, as its recipe has no {lack}")
    ids = chosen_ids(output, "[B, L]", info["vocab_size"])
    is_before_eos = (ids == info["eos_token_id"]).cumsum(1) == 0
    is_caption = is_before_eos & (ids >= 0)
    return [
        contents.tokenizer.decode(row[is_kept].tolist(), skip_special_tokens=True)
        for row, is_kept in zip(ids, is_caption, strict=True)
    ]
