"""The names of a Hugging Face `ClassLabel` column, which `datasets` saves in the table's metadata."""

from collections.abc import Sequence
from typing import Any

import orjson

LIST_FEATURES = ("Sequence", "List", "LargeList")


def class_names(schema: Any, fields: Sequence[str]) -> list[str]:
    """The names by id, from an Arrow schema. `fields` are a column's name, and those that lead on into its structs.

    Empty unless they lead to a ClassLabel, alone or in lists.
    """
    try:
        feature = orjson.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for field in fields:
            feature = _item_of(feature[field])
        names = feature["names"] if feature["_type"] == "ClassLabel" else []
    except (AttributeError, LookupError, TypeError, ValueError):  # no metadata, or of another shape
        return []
    return list(map(str, names)) if isinstance(names, list) else []


def _item_of(feature: Any) -> Any:
    """A list is described as `[item]`, or as `{"feature": item}`."""
    if isinstance(feature, list):
        return _item_of(feature[0])
    return _item_of(feature["feature"]) if feature.get("_type") in LIST_FEATURES else feature
