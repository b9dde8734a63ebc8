"""The names of a region_text cache's tables, and the keys of its batches."""

from batchmill.kinds.region_text.recipe import RegionTextRecipe

# No split has a slash in its name.
FEATURE_TABLE, LABEL_TABLE = "shared/features", "shared/labels"


def links_table(split: str) -> str:
    return f"links/{split}"


def questions_table(split: str) -> str:
    return f"questions/{split}"


def batch_keys(recipe: RegionTextRecipe) -> dict[str, str]:
    text, boxes = recipe.max_length, recipe.max_img_seq_length
    return {
        "img_feat": f"float32 [B, {boxes}, {recipe.img_feature_dim}]",
        **dict.fromkeys(["input_ids", "segment_ids"], f"int64 [B, {text}]"),
        **dict.fromkeys(["input_mask", "lm_label_ids"], f"int64 [B, {text + boxes}]"),
        **dict.fromkeys(["is_next", "is_img_match", "index", "height", "width"], "int64 [B]"),
        "img_id": "str [B]",
    }
