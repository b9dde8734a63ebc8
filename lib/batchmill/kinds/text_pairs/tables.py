"""What a cache of this kind holds: its columns, its `info`, and the keys of its batches."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from batchmill.kinds.text_pairs.recipe import TextPairsRecipe
from batchmill.kinds.text_pairs.tokenizer import TokenizerFacts

Info = Mapping[str, Any]
TARGET, SCORE = "target", "score"  # columns


class StoredInput(NamedTuple):
    name: str
    column: str
    key_prefix: str  # of its keys in a batch


def input_column(index: int) -> str:
    return f"ids {index}"


def stored_inputs(info: Info) -> list[StoredInput]:
    is_alone = info["task"] == "seq2seq"
    return [
        StoredInput(name, input_column(index), "" if is_alone else f"{name}.")
        for index, name in enumerate(info["inputs"])
    ]


def info_of(recipe: TextPairsRecipe, tokenizer: TokenizerFacts) -> Info:
    traits = tokenizer.traits
    limits = {name: recipe.max_length_of(name) or traits.model_max_length for name in recipe.inputs}
    info = {
        "task": recipe.task,
        "inputs": list(recipe.inputs),
        "vocab_size": traits.vocab_size,
        "pad_token_id": traits.padding_id,
        "pad_left": traits.pad_left,
    }
    if recipe.task == "embedding":
        return info | {"max_length": limits}
    (limit,) = limits.values()
    return info | {
        "max_length": limit,
        "max_target_length": recipe.max_target_length or limit,
        "target_language_id": tokenizer.target_language_id,
    }


def limit_of(info: Info, name: str) -> int | None:
    """The most tokens of an input."""
    limit: int | None = info["max_length"][name] if info["task"] == "embedding" else info["max_length"]
    return limit


def batch_keys(info: Info, has_target: bool) -> dict[str, str]:
    keys: dict[str, str] = {}
    for own in stored_inputs(info):
        keys |= dict.fromkeys([f"{own.key_prefix}input_ids", f"{own.key_prefix}attention_mask"], "int64 [B, L]")
    if has_target:
        keys["labels"] = "int64 [B, T]" if info["task"] == "seq2seq" else "float32 [B]"
    return keys
