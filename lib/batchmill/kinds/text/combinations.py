"""Which keys of a recipe go together. A key that could not take effect is an error, so none is silently ignored."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from batchmill.errors import quoted, suggest
from batchmill.kinds.text.names import PASSAGE, POSITION_KEYS, WINDOW_ROWS_KEY

if TYPE_CHECKING:
    from batchmill.kinds.text.recipe import TextRecipe

WORD_ONLY_KEYS = (
    *("min_count", "max_vocab", "vocab_splits", "vocab", "chars", "features", "bpe", "stopwords"),
    *("embeddings", "all_embedding_words", "add_start_end", "min_length", "word_length"),
)
LENGTH_KEYS = ("max_length", "fixed_length")
_BATCH_KEY_SUFFIXES = ("word", "bpe", "char", "length", "labels", "text", "offsets")  # as in `question.length`
_HUB_BATCH_KEYS = ("input_ids", "attention_mask", "token_type_ids", *POSITION_KEYS)


def check_combinations(recipe: TextRecipe) -> None:
    tokenizer_faults = _hub_faults(recipe) if recipe.from_hub else _word_faults(recipe)
    faults = [*_task_faults(recipe), *tokenizer_faults, *_unknown_names(recipe), *_batch_key_faults(recipe)]
    if faults:
        raise ValueError(faults[0])


def _given(recipe: TextRecipe, keys: Iterable[str]) -> list[str]:
    """Those of the keys that differ from their defaults."""
    return [key for key in keys if getattr(recipe, key) != type(recipe).model_fields[key].default]


def _task_faults(recipe: TextRecipe) -> Iterator[str]:
    unused = ["target"] if recipe.task == "lm" else ["objective", "pack", "eos"]
    if not recipe.has_labels:
        unused += ["labels", "unlabelled"]
    if recipe.task != "mrc":
        unused.append("unanswerable")
    if recipe.task not in ("mrc", "tagging"):
        unused.append("stride")
    if recipe.task != "multi_label":
        unused.append("label_separator")
    for key in _given(recipe, unused):
        yield f'`{key}` does not apply to `task = "{recipe.task}"`'
    if recipe.has_label_columns and not recipe.answer_by_text:
        for key in _given(recipe, ["labels", "label_order", "label_separator"]):
            yield f"`{key}` does not apply to several columns of 0 and 1: the labels are those of `target`, in order"
    if recipe.task == "mrc" and PASSAGE not in recipe.inputs:
        yield 'mrc needs an input named `passage`, such as `inputs = { question = "question", passage = "context" }`'
    if recipe.task == "mrc" and len(recipe.target) not in (2, 3):
        yield '`target` of mrc should name two or three columns, such as ["start", "end", "answer"]'
    if recipe.task != "mrc" and recipe.answer_by_text:
        yield '`target` with `start` and `text` is for `task = "mrc"`'
    if recipe.task == "lm" and not recipe.from_hub:
        yield '`task = "lm"` needs a Hugging Face `tokenizer`, such as "openai-community/gpt2"'
    if recipe.task == "lm" and len(recipe.inputs) > 1:
        yield '`task = "lm"` takes one input'
    if recipe.objective == "masked":
        for key in _given(recipe, ["pack", "eos"]):
            yield f'`{key}` is for `objective = "causal"`'
    if recipe.pack and any(split.over(recipe).carry for split in recipe.splits.values()):
        yield "`carry` does not go with `pack`, where a sample holds several rows"
    if listed_twice := set(recipe.labels or ()) & set(recipe.unlabelled):
        yield f"`labels` and `unlabelled` both have {quoted(min(listed_twice))}"
    if both := set(recipe.inputs.values()) & set(recipe.targets):
        yield f"the column `{min(both)}` is both an input and a target"


def _hub_faults(recipe: TextRecipe) -> Iterator[str]:
    for key in _given(recipe, WORD_ONLY_KEYS):
        yield f"`{key}` does not apply to a Hugging Face tokenizer, which brings its own vocabulary and special tokens"
    if len(recipe.inputs) > 2:
        yield "a Hugging Face tokenizer takes one input or a pair; `inputs` has more"
    if recipe.stride is not None and recipe.task == "tagging" and len(recipe.inputs) > 1:
        yield "`stride` takes one input for tagging"
    for key in LENGTH_KEYS:
        if isinstance(getattr(recipe, key), dict):
            yield f"`{key}` is one number with a Hugging Face tokenizer: the whole row's tokens, special ones included"


def _word_faults(recipe: TextRecipe) -> Iterator[str]:
    if recipe.stride is not None:
        yield '`stride` needs a Hugging Face `tokenizer`, such as "google-bert/bert-base-uncased"'
    if recipe.bpe:
        for key in _given(recipe, ["chars", "features", "embeddings"]):
            yield f"`{key}` needs whole words, so it does not go with `bpe`"
        if recipe.task in ("tagging", "mrc"):
            yield f"{recipe.task} needs whole words, so it does not go with `bpe`"
    if recipe.unanswerable and recipe.add_start_end is False:
        yield "`unanswerable` points at <start>, so it does not go with `add_start_end = false`"
    if recipe.all_embedding_words and not recipe.embeddings:
        yield "`all_embedding_words` needs `embeddings`"


def _unknown_names(recipe: TextRecipe) -> Iterator[str]:
    by_input = {key: getattr(recipe, key) for key in (*LENGTH_KEYS, "chars")}
    by_input |= {f"features.{feature}": columns for feature, columns in recipe.features.items()}
    for key, value in by_input.items():
        names = value if isinstance(value, dict | list) else ()
        for name in names:
            if name not in recipe.inputs:
                yield f"`{key}` names `{name}`, which is no input; {suggest(name, recipe.inputs)}"
    for name in recipe.vocab_splits or ():
        if name not in recipe.splits:
            yield f"`vocab_splits` names `{name}`, which is no split; {suggest(name, recipe.splits)}"


def _batch_key_faults(recipe: TextRecipe) -> Iterator[str]:
    """Features and targets lend their names to batch keys, which must not clash."""
    for feature, columns in recipe.features.items():
        if feature in _BATCH_KEY_SUFFIXES or "." in feature:
            yield f"a feature cannot be named `{feature}`; batches use that name, or it has a dot"
        if not columns:
            yield f"`features.{feature}` is empty"
    taken = {f"{name}.{suffix}" for name in recipe.inputs for suffix in (*_BATCH_KEY_SUFFIXES, *recipe.features)}
    if recipe.from_hub and len(recipe.targets) > 1:  # a single target becomes `labels`
        taken.update(_HUB_BATCH_KEYS)
    if recipe.stride is not None and len(recipe.targets) > 1:
        taken.update(("first_word", WINDOW_ROWS_KEY))
    targets = recipe.targets
    if recipe.has_label_columns:  # together they become `labels`
        targets = []
    elif recipe.answer_by_text:  # only the text keeps its name
        taken.update(POSITION_KEYS)
        targets = targets[1:]
    elif recipe.from_hub and recipe.task == "mrc":  # the first two become `start_positions` and `end_positions`
        targets = targets[2:]
    for column in targets:
        if column in taken:
            yield f"the target `{column}` has the name of another batch key; rename that column"
