"""What building and loading share: the columns of a split's table, the cache's `info`, and the batch keys.

Columns are named by position, with `i` an input, `j` a feature and `t` a target. The tokenize step writes these:

| column | content |
|---|---|
| `word i`, `feature j i`, `labels t` | ids in the vocabularies `word`, `feature j` and `labels` |
| `labels 0` | multi_label: all of a row's labels, however many columns the target has |
| `piece i` | a Hugging Face tokenizer's ids |
| `word_number` | for each piece of input 0, the word that it starts, or -1 |
| `number t` | a regression target |
| `passage`, `begins`, `ends` | mrc: the text, and its tokens' spans |
| `first`, `last`, `answer` | mrc: the answer's first and last token, and its text |

The batch step keeps those names, except that `ids` and `word_flags` replace `piece i` and `word_number`. It adds:

| column | content |
|---|---|
| `char i`, `char_widths i` | the characters of one token after another, and how many each token has |
| `ids`, `types` | a Hugging Face tokenizer's whole row, and its token types unless they are all 0 |
| `word_flags` | `STARTS_WORD`, `IN_WORD`, or 0 for a special token |
| `documents` | the lengths of the documents in a packed row |
| `window` | mrc with `stride`: the window's number in its row; only window 0 has the `passage` |
| `first_word` | tagging with `stride`: the number in its sentence of the first word that starts in the window |
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from batchmill.kinds.text.frames import HubFrame, WordFrame
from batchmill.kinds.text.names import POSITION_KEYS
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.tokenizing.traits import Traits

SAMPLES = "samples"  # the blob of a tokenize or batch shard that holds the columns
LABELS = "labels"  # the name of their vocabulary
SPECIALS = ("<pad>", "<start>", "<eos>", "<unk>")  # the first items of every vocabulary but the labels
PAD, START, EOS, UNK = range(4)
OUTSIDE_TAG = "O"  # the tag of <start> and <eos>
IN_WORD, STARTS_WORD = 1, 2
NO_TOKEN = -1  # `first` and `last` where there is no answer, until the batch step points them at the row's first token

Vocab = Mapping[str, Sequence[str]]  # each vocabulary's items, by id
Info = Mapping[str, Any]


def vocabulary_of(column: str) -> str:
    """A column's name without its last number: `feature 0` for `feature 0 1`."""
    return column.rpartition(" ")[0]


def position_of(column: str) -> int:
    """That last number, which is the column's input or target."""
    return int(column.rpartition(" ")[2])


def vocabulary_names(recipe: TextRecipe) -> dict[str, str]:
    """From the positional names that shards use to those that users see."""
    names = {} if recipe.from_hub else {"word": recipe.unit}
    if recipe.char_inputs:
        names["char"] = "char"
    names |= {f"feature {number}": name for number, name in enumerate(recipe.features)}
    if recipe.has_labels:
        names[LABELS] = LABELS
    return names


@dataclass(frozen=True)
class Framing:
    """The settings by which the batch step turns `Tokenized` into the stored columns."""

    task: str
    passage: int | None
    names: Mapping[str, str]  # from `vocabulary_names`
    frame: WordFrame | HubFrame

    @classmethod
    def of(cls, recipe: TextRecipe, traits: Traits | None) -> Framing:
        frame = HubFrame.of(recipe, traits) if traits else WordFrame.of(recipe)
        return cls(recipe.task, recipe.passage_input, vocabulary_names(recipe), frame)


# The cache's `info` holds all that collation reads besides the tables, since the digest covers it.


def task_info(recipe: TextRecipe, labels: Sequence[str] | None, vocab_digest: str | None) -> dict[str, Any]:
    num_labels = None
    if labels is not None:
        num_labels = len(labels)
    elif recipe.task == "regression":
        num_labels = len(recipe.targets)
    info: dict[str, Any] = {
        "task": recipe.task,
        "inputs": list(recipe.inputs),
        "targets": recipe.targets,
        "labels": labels,
        "num_labels": num_labels,
        "vocab_digest": vocab_digest,
    }
    if recipe.answer_by_text:
        info["answer_by_text"] = True
    if recipe.unanswerable:
        info["unanswerable"] = True
    if recipe.stride is not None:
        info["stride"] = recipe.stride
    return info


def word_info(recipe: TextRecipe, vocab_sizes: Mapping[str, int], embedding_dim: int | None) -> dict[str, Any]:
    return {
        "unit": recipe.unit,
        "vocab_sizes": vocab_sizes,
        "embedding_dim": embedding_dim,
        "features": list(recipe.features),
        "add_start_end": recipe.wraps,
        "word_length": recipe.word_length,
    }


def hub_info(recipe: TextRecipe, traits: Traits) -> dict[str, Any]:
    frame = HubFrame.of(recipe, traits)
    return {
        "vocab_size": traits.vocab_size,
        "pad_token_id": traits.padding_id,
        "pad_token_type_id": traits.pad_type_id,
        "mask_token_id": traits.mask_id,
        "pad_left": traits.pad_left and not frame.pack,
        "max_length": frame.max_length,
        "fixed_length": frame.fixed,
        "objective": frame.objective,
        "pack": frame.pack,
    }


def target_keys(info: Info) -> Sequence[str]:
    """The targets' batch keys. With a Hugging Face tokenizer, they are the names that Transformers models take."""
    targets: list[str] = info["targets"]
    if info.get("answer_by_text"):
        return [*POSITION_KEYS, targets[1]]
    if info["task"] == "multi_label" and len(targets) > 1:
        return ["labels"]
    if "unit" in info:  # a word tokenizer
        return targets
    if info["task"] == "mrc":
        return [*POSITION_KEYS, *targets[2:]]
    return ["labels"] if len(targets) == 1 else targets


def batch_keys(
    recipe: TextRecipe, info: Info, frame: WordFrame | HubFrame, *, has_targets: bool, lacks_some_labels: bool
) -> dict[str, str]:
    """Each key's dtype and shape, in one split."""
    if isinstance(frame, HubFrame):
        width = str(frame.max_length) if frame.fixed else "L"
        keys = dict.fromkeys(_hub_input_keys(frame), f"int64 [B, {width}]")
        if recipe.task == "tagging" and (lacks_some_labels or not has_targets):
            keys["word_starts"] = f"bool [B, {width}]"
    else:
        width = "L"
        keys = _word_input_keys(recipe)
    if has_targets:
        keys |= _target_shapes(info, width)
    if recipe.task == "mrc":
        keys |= {"passage.text": "str [B]", "passage.offsets": f"int64 [B, {width}, 2]"}
    if recipe.task == "tagging" and recipe.stride is not None:
        keys["first_word"] = "int64 [B]"
    return keys


def _hub_input_keys(frame: HubFrame) -> list[str]:
    keys = ["input_ids", "position_ids" if frame.pack else "attention_mask"]
    if frame.gives_types:
        keys.append("token_type_ids")
    if frame.objective:
        keys.append("labels")
    return keys


def _word_input_keys(recipe: TextRecipe) -> dict[str, str]:
    keys = {}
    for name in recipe.inputs:
        keys[f"{name}.{recipe.unit}"] = "int64 [B, L]"
        keys[f"{name}.length"] = "int64 [B]"
        if name in recipe.char_inputs:
            keys[f"{name}.char"] = f"int64 [B, L, {recipe.word_length or 'W'}]"
        keys |= {f"{name}.{feature}": "int64 [B, L]" for feature, columns in recipe.features.items() if name in columns}
    return keys


def _target_shapes(info: Info, width: str) -> dict[str, str]:
    keys = target_keys(info)
    if info["task"] == "mrc":
        return dict(zip(keys, ["int64 [B]", "int64 [B]", "str [B]"], strict=False))
    shapes = {
        "regression": "float32 [B]",
        "tagging": f"int64 [B, {width}]",
        "multi_label": f"float32 [B, {info['num_labels']}]",
    }
    return dict.fromkeys(keys, shapes.get(info["task"], "int64 [B]"))
