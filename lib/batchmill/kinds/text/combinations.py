"""Which recipe keys go together. A key that could not take effect is an error, so that none is silently ignored."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from batchmill.errors import quoted, suggest

if TYPE_CHECKING:
    from batchmill.kinds.text.recipe import TextRecipe

HUB_REFUSES = (
    *("min_count", "max_vocab", "vocab_splits", "vocab", "chars", "features", "bpe", "stopwords"),
    *("embeddings", "all_embedding_words", "add_start_end", "min_length", "word_length"),
)
_OWN_NAMES = ("word", "bpe", "char", "length", "labels", "text", "offsets")
_HUB_KEYS = ("input_ids", "attention_mask", "token_type_ids", "start_positions", "end_positions")


def check_combinations(recipe: TextRecipe) -> None:
    faults = (*_task_faults(recipe), *(_hub_faults if recipe.from_hub else _word_faults)(recipe), *_name_faults(recipe))
    if faults:
        raise ValueError(faults[0])


def _given(recipe: TextRecipe, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if getattr(recipe, key) != type(recipe).model_fields[key].default]


def _task_faults(recipe: TextRecipe) -> Iterator[str]:
    unused = ["target"] if recipe.task == "lm" else ["objective", "pack", "eos"]
    for key in _given(recipe, unused if recipe.has_labels else [*unused, "labels", "unlabelled"]):
        yield f'`{key}` does not apply to `task = "{recipe.task}"`'
    if recipe.task == "mrc" and "passage" not in recipe.inputs:
        yield 'mrc needs an input named `passage`, such as `inputs = { question = "question", passage = "context" }`'
    if recipe.task == "mrc" and len(recipe.target) not in (2, 3):
        yield '`target` of mrc should name two or three columns, such as ["start", "end", "answer"]'
    if recipe.task == "lm" and not recipe.from_hub:
        yield '`task = "lm"` needs a Hugging Face `tokenizer`, such as "openai-community/gpt2"'
    if recipe.task == "lm" and len(recipe.inputs) > 1:
        yield '`task = "lm"` takes one input'
    for key in _given(recipe, ["pack", "eos"] if recipe.objective == "masked" else []):
        yield f'`{key}` is for `objective = "causal"`'
    if listed_twice := set(recipe.labels or ()) & set(recipe.unlabelled):
        yield f"`labels` and `unlabelled` both have {quoted(min(listed_twice))}"
    if both := set(recipe.inputs.values()) & set(recipe.targets):
        yield f"the column `{min(both)}` is both an input and a target"


def _hub_faults(recipe: TextRecipe) -> Iterator[str]:
    for key in _given(recipe, HUB_REFUSES):
        yield f"`{key}` does not apply to a Hugging Face tokenizer, which brings its own vocabulary and special tokens"
    if len(recipe.inputs) > 2:
        yield "a Hugging Face tokenizer takes one input or a pair; `inputs` has more"
    for key in ("max_length", "fixed_length"):
        if isinstance(getattr(recipe, key), dict):
            yield f"`{key}` is one number with a Hugging Face tokenizer: the whole row's tokens, special ones included"


def _word_faults(recipe: TextRecipe) -> Iterator[str]:
    if recipe.bpe:
        for key in _given(recipe, ["chars", "features", "embeddings"]):
            yield f"`{key}` needs whole words, so it does not go with `bpe`"
        if recipe.task in ("tagging", "mrc"):
            yield f"{recipe.task} needs whole words, so it does not go with `bpe`"
    if recipe.all_embedding_words and not recipe.embeddings:
        yield "`all_embedding_words` needs `embeddings`"


def _name_faults(recipe: TextRecipe) -> Iterator[str]:
    by_input = {key: getattr(recipe, key) for key in ("max_length", "fixed_length", "chars")}
    by_input |= {f"features.{feature}": columns for feature, columns in recipe.features.items()}
    for key, value in by_input.items():
        for name in value if isinstance(value, dict | list) else ():
            if name not in recipe.inputs:
                yield f"`{key}` names `{name}`, which is no input; {suggest(name, recipe.inputs)}"
    for name in recipe.vocab_splits or ():
        if name not in recipe.splits:
            yield f"`vocab_splits` names `{name}`, which is no split; {suggest(name, recipe.splits)}"
    for feature, columns in recipe.features.items():
        if feature in _OWN_NAMES or "." in feature:
            yield f"a feature cannot be named `{feature}`; batches use that name, or it has a dot"
        if not columns:
            yield f"`features.{feature}` is empty"
    taken = {f"{name}.{suffix}" for name in recipe.inputs for suffix in (*_OWN_NAMES, *recipe.features)}
    for column in taken.union(_HUB_KEYS if recipe.from_hub and len(recipe.targets) > 1 else ()) & set(recipe.targets):
        if recipe.task != "mrc" or column not in recipe.targets[:2] or not recipe.from_hub:
            yield f"the target `{column}` has the name of another batch key; rename that column"
