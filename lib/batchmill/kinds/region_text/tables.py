"""What a region_text cache holds: its tables, its `info` and the keys of its batches.

All splits share two tables, so that a picture is stored once:
    shared/features  `boxes`, with a row for each picture
    shared/labels    `tokens` of a text b and the picture's `size`, with a row for each label and each answer

Each split has three more:
    <split>            `img_id` and the `tokens` of text a, with a row for each sample
    questions/<split>  `sample`: the positions of the samples that are questions
    links/<split>      a row for each sample, with these columns:
        features, label, b     its rows in the shared tables; `b` is its answer, or else its label
        question               its row in questions/<split>, or -1
        by_picture             all samples, listed picture by picture (so this entry is not about its row's sample)
        run_start, run_length  where its picture's samples lie in `by_picture`; all others are of another picture
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

from batchmill.cache.contents import Contents
from batchmill.kinds.region_text.recipe import RegionTextRecipe

# No split has a slash in its name.
FEATURE_TABLE, LABEL_TABLE = "shared/features", "shared/labels"


def links_table(split: str) -> str:
    return f"links/{split}"


def questions_table(split: str) -> str:
    return f"questions/{split}"


class Info(NamedTuple):
    """The entries of `cache.info` that do not follow [augment]."""

    cls_token_id: int
    sep_token_id: int
    mask_token_id: int
    vocab_size: int
    max_length: int
    max_img_seq_length: int
    img_feature_dim: int
    feature_dtype: str
    use_b: bool
    num_pictures: Mapping[str, int]  # by split
    num_questions: Mapping[str, int]

    @classmethod
    def of(cls, contents: Contents) -> Self:
        stored = contents.manifest.info
        return cls._make([stored[name] for name in cls._fields])


def batch_keys(recipe: RegionTextRecipe) -> dict[str, str]:
    tokens = recipe.max_length
    boxes = recipe.max_img_seq_length
    return {
        "img_feat": f"float32 [B, {boxes}, {recipe.img_feature_dim}]",
        **dict.fromkeys(["input_ids", "segment_ids"], f"int64 [B, {tokens}]"),
        **dict.fromkeys(["input_mask", "lm_label_ids"], f"int64 [B, {tokens + boxes}]"),
        **dict.fromkeys(["is_next", "is_img_match", "index", "height", "width"], "int64 [B]"),
        "img_id": "str [B]",
    }
