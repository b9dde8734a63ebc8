"""The names of an image_text cache's tables, and the keys of its batches."""

from collections.abc import Collection

from batchmill.kinds.image_text.recipe import CAPTIONING, ImageTextRecipe
from batchmill.kinds.image_text.samples import IMAGE_KEYS

IMAGE_TABLE = "shared/images"  # no split has a slash in its name
INDEX_PREFIX = "index/"  # and a portion's name: what the export needs


def batch_keys(recipe: ImageTextRecipe, columns: Collection[str], answers: int) -> dict[str, str]:
    """Given the columns of a split's samples."""
    side, text = recipe.input_size, f"int64 [B, {recipe.max_length}]"
    keys = {key: f"float32 [B, 3, {side}, {side}]" for key in IMAGE_KEYS if key in columns}
    if "tokens" in columns:
        masked = ["masked_tokens", "language_masked_pos"] * (recipe.task in CAPTIONING)
        keys |= dict.fromkeys(["language_tokens", "padding_mask", *masked], text)
    if "labels" in columns:
        return keys | {"labels": f"float32 [B, {answers}]"}
    return keys | {key: "int64 [B]" for key in ("label", "image_id", "qid") if key in columns}
