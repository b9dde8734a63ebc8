"""What a mix needs to know of text caches."""

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.kinds.text.tables import Info
from batchmill.loading.mixing.rules import Merge, Mixing, largest


def mixing(info: Info) -> Mixing:
    may_differ: dict[str, Merge | None] = {"max_length": largest, "stride": None}
    if info["task"] in ("classification", "regression", "lm") and "unit" not in info:
        # With a Hugging Face tokenizer, no batch key has the name of an input or of a single target.
        may_differ["inputs"] = None
        if len(info["targets"]) == 1:
            may_differ["targets"] = None
    is_masked = info.get("objective") == "masked"
    return Mixing(may_differ=may_differ, always_augments=is_masked, complete=_with_passages)


def _with_passages(contents: Contents, split: str, positions: Array, columns: Columns) -> Columns:
    """Each window gets its passage, which only the first window of its row stores."""
    if "window" not in columns:
        return columns
    passages = contents.table(split).take(positions - columns["window"], only="passage")
    return {name: column for name, column in columns.items() if name != "window"} | passages
