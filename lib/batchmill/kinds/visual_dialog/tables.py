"""What building and loading share: the cache's tables, its word ids, its `info` and the keys of its batches.

A split's own table has a row for each dialog, with its texts. Beside it lie these side tables:

    links     for each dialog: its image id, its longest texts, and its rows in `options`, `features` and `dense`
    names     for each dialog: its image's file name
    options   the options of each round, as rows of `pool`
    pool      the texts that can be options
    features  the feature rows that the split uses
    dense     the dense annotations
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe

ROUNDS = 10
TEXTS = ("ques", "ans", "cap")  # each is a column, with its lengths in `<name>_len`
FRAME_TOKENS = 2  # START and END, around every stored text. Its stored length counts only START.
UNKNOWN = "UNK"  # the word that stands for all words outside the vocabulary

Side = Literal["links", "names", "options", "pool", "features", "dense"]


def side_table(side: Side, split: str) -> str:
    return f"{side}/{split}"  # no split has a slash in its name


def whole_column(contents: Contents, side: Side, split: str, column: str) -> Array:
    """Only for a side table that lies in one part."""
    (mapped,) = contents.table(side_table(side, split)).mapped(column)
    return mapped


def image_names(contents: Contents, split: str) -> list[str]:
    """A name that is not known is empty."""
    names: list[str] = contents.table(side_table("names", split)).read()["name"]
    return names


# Id 0 is padding, the words count from 1, and START and END come last.


def vocabulary_of(words: Sequence[str]) -> list[str]:
    return ["<PAD>", *words, "<START>", "<END>"]


def words_in(vocabulary: Sequence[str]) -> Sequence[str]:
    return vocabulary[1:-FRAME_TOKENS]


def start_id(word_count: int) -> int:
    return word_count + 1


def end_id(word_count: int) -> int:
    return word_count + 2


def cache_info(recipe: VisualDialogRecipe, word_count: int, option_counts: Mapping[str, int]) -> dict[str, object]:
    return {
        "vocab_size": end_id(word_count) + 1,
        "start_token_id": start_id(word_count),
        "end_token_id": end_id(word_count),
        "num_rounds": ROUNDS,
        "num_options": option_counts,
        "use_question": recipe.use_question,
        "use_answer": recipe.use_answer,
        "use_history": recipe.use_history,
        "use_options": recipe.use_options,
        "use_im": recipe.use_im,
    }


def batch_keys(
    recipe: VisualDialogRecipe,
    texts: Collection[str],
    option_count: int,
    feature_shape: Sequence[int] | None,
    relevance_count: int | None,
) -> dict[str, str]:
    """The keys that a split has data for, less those that the recipe turns off."""
    per_dialog = "int64 [B]"
    per_round = f"int64 [B, {ROUNDS}]"
    keys = {"index": per_dialog, "image_id": per_dialog, "num_rounds": per_dialog}
    if "ques" in texts and recipe.use_question:
        keys |= {"ques": f"int64 [B, {ROUNDS}, Wq]", "ques_len": per_round}
    if "ans" in texts and recipe.use_answer:
        keys |= {"ans": f"int64 [B, {ROUNDS}, Wa]", "ans_len": per_round}
    if "cap" in texts and recipe.use_history:
        keys |= {"cap": "int64 [B, Wc]", "cap_len": per_dialog}
    if option_count and recipe.use_options:
        keys["opt"] = f"int64 [B, {ROUNDS}, {option_count}, Wo]"
        keys["opt_len"] = f"int64 [B, {ROUNDS}, {option_count}]"
        keys["ans_id"] = per_round
    if feature_shape and recipe.use_im:
        keys["img_feat"] = f"float32 [B, {', '.join(map(str, feature_shape))}]"
    if relevance_count is not None:
        keys |= {"round_id": per_dialog, "gt_relevance": f"float32 [B, {relevance_count}]"}
    return keys
