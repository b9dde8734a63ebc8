"""The names of a Hugging Face `ClassLabel` column, which `datasets` saves in the table's metadata."""

from typing import Any

import orjson
import pyarrow


def class_names(schema: Any, column: str) -> list[str]:
    """By id. Empty unless the column holds the ids of a ClassLabel, alone or in lists."""
    try:
        feature = orjson.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        names = feature["names"] if feature["_type"] == "ClassLabel" else []
    except (AttributeError, LookupError, TypeError, ValueError):
        return []
    # Arrow keeps the metadata when a column is replaced, so it may describe one that is gone.
    stored = schema.field(column).type
    holds_ids = pyarrow.types.is_integer(getattr(stored, "value_type", stored))
    return list(map(str, names)) if holds_ids and isinstance(names, list) else []
