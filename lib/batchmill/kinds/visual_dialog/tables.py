"""The names of a visual_dialog cache's tables, and the keys of its batches."""

from collections.abc import Collection, Sequence
from typing import Literal

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe

ROUNDS = 10
TEXTS = ("ques", "ans", "cap")  # each is a column, with its lengths in `<name>_len`
SWITCHES = {"ques": "use_question", "ans": "use_answer", "cap": "use_history", "opt": "use_options", "img": "use_im"}

Side = Literal["links", "names", "options", "pool", "features", "dense"]


def side_table(side: Side, split: str) -> str:
    return f"{side}/{split}"  # no split has a slash in its name


def whole_column(contents: Contents, side: Side, split: str, column: str) -> Array:
    """Of a table that lies in one part."""
    (mapped,) = contents.table(side_table(side, split)).mapped(column)
    return mapped


def batch_keys(
    recipe: VisualDialogRecipe, texts: Collection[str], options: int, features: Sequence[int] | None, dense: int | None
) -> dict[str, str]:
    """Given a split's texts, its K, the shape of a feature row, and the length of a dense annotation."""
    groups = {name: {name: f"[B, {ROUNDS}, W{name[0]}]", f"{name}_len": f"[B, {ROUNDS}]"} for name in texts}
    if "cap" in texts:
        groups["cap"] = {"cap": "[B, Wc]", "cap_len": "[B]"}
    if options:
        each = f"B, {ROUNDS}, {options}"
        groups["opt"] = {"opt": f"[{each}, Wo]", "opt_len": f"[{each}]", "ans_id": f"[B, {ROUNDS}]"}
    keys = dict.fromkeys(["index", "image_id", "num_rounds"], "int64 [B]")
    for group, switch in SWITCHES.items():
        if group in groups and getattr(recipe, switch):
            keys |= {key: f"int64 {shape}" for key, shape in groups[group].items()}
    if features and recipe.use_im:
        keys["img_feat"] = f"float32 [B, {', '.join(map(str, features))}]"
    if dense is not None:
        keys |= {"round_id": "int64 [B]", "gt_relevance": f"float32 [B, {dense}]"}
    return keys
