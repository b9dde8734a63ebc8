"""The names of a Hugging Face `ClassLabel` column, which `datasets` saves in the table's metadata."""

from typing import Any

import orjson
import pyarrow


def class_names(schema: Any, column: str) -> list[str]:
    """The names by id, from an Arrow schema. Empty unless the column holds a ClassLabel's ids, alone or in lists."""
    try:
        feature = orjson.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        # A list of labels is described as `[label]`, or as `{"feature": label}`.
        label = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        names = label["names"] if label["_type"] == "ClassLabel" else []
    except (AttributeError, LookupError, TypeError, ValueError):  # no metadata, or of another shape
        return []
    # Arrow keeps the metadata when a column is replaced, so it may describe one that is gone.
    column_type = schema.field(column).type
    item_type = getattr(column_type, "value_type", column_type)
    if pyarrow.types.is_integer(item_type) and isinstance(names, list):
        return list(map(str, names))
    return []
