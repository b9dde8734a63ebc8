"""What a text cache says of itself: its info and its batch keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from batchmill.kinds.text.frames import HubFrame, WordFrame
from batchmill.kinds.text.hub import Traits
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.pipeline.stage import Facts

Info = Mapping[str, Any]


def info(recipe: TextRecipe, traits: Traits | None, vocab: Facts, vocab_digest: str | None) -> dict[str, Any]:
    """All that collation reads besides the tables, since the digest covers it."""
    labels = vocab.get("labels")
    common = {
        "task": recipe.task,
        "inputs": list(recipe.inputs),
        "targets": recipe.targets,
        "labels": labels,
        "num_labels": len(labels)
        if labels is not None
        else len(recipe.targets)
        if recipe.task == "regression"
        else None,
        "vocab_digest": vocab_digest,
    }
    if traits is None:
        return common | {
            "unit": recipe.unit,
            "vocab_sizes": vocab["sizes"],
            "embedding_dim": vocab.get("width"),
            "features": list(recipe.features),
            "add_start_end": recipe.wraps,
            "word_length": recipe.word_length,
        }
    frame = HubFrame.of(recipe, traits)
    return common | {
        "vocab_size": traits.vocab_size,
        "pad_token_id": traits.eos_id if traits.pad_id is None else traits.pad_id,
        "pad_token_type_id": traits.pad_type_id,
        "mask_token_id": traits.mask_id,
        "pad_left": traits.pad_left and not frame.pack,
        "max_length": frame.max_length,
        "fixed_length": frame.fixed,
        "objective": frame.objective,
        "pack": frame.pack,
    }


def target_keys(info: Info) -> Sequence[str]:
    """With a Hugging Face tokenizer, the names that Transformers models take."""
    targets: list[str] = info["targets"]
    if "unit" in info:
        return targets
    if info["task"] == "mrc":
        return ["start_positions", "end_positions", *targets[2:]]
    return ["labels"] if len(targets) == 1 else targets


def batch_keys(
    recipe: TextRecipe, info: Info, frame: WordFrame | HubFrame, has_targets: bool, lacks_some_labels: bool
) -> dict[str, str]:
    tokens = f"int64 [B, {frame.max_length if isinstance(frame, HubFrame) and frame.fixed else 'L'}]"
    if isinstance(frame, HubFrame):
        names = ["input_ids", "position_ids" if frame.pack else "attention_mask"]
        names += ["token_type_ids"] * frame.gives_types + ["labels"] * bool(frame.objective)
        keys = dict.fromkeys(names, tokens)
        if recipe.task == "tagging" and (lacks_some_labels or not has_targets):
            keys["word_starts"] = tokens.replace("int64", "bool")
    else:
        keys = {}
        for name in recipe.inputs:
            keys |= {f"{name}.{recipe.unit}": tokens, f"{name}.length": "int64 [B]"}
            if name in recipe.char_inputs:
                keys[f"{name}.char"] = f"int64 [B, L, {recipe.word_length or 'W'}]"
            keys |= {f"{name}.{feature}": tokens for feature, columns in recipe.features.items() if name in columns}
    shape = {"regression": "float32 [B]", "tagging": tokens}.get(recipe.task, "int64 [B]")
    for place, key in enumerate(target_keys(info) if has_targets else ()):
        keys[key] = "str [B]" if recipe.task == "mrc" and place == 2 else shape
    if recipe.task == "mrc":
        keys |= {"passage.text": "str [B]", "passage.offsets": f"{tokens[:-1]}, 2]"}
    return keys
