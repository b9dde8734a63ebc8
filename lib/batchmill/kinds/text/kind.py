"""The registry's entry."""

import numpy as np

from batchmill.cache.columns import Array
from batchmill.cache.contents import Contents
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.stages import plan
from batchmill.registry import EXAMPLES, Kind, lazy


def _lengths(contents: Contents, split: str, positions: Array) -> Array | None:
    """With several inputs, the sum of theirs."""
    table = contents.table(split)
    names = [name for name in table.ragged if name == "ids" or name.startswith("word ")]
    if contents.manifest.info.get("fixed_length"):
        return None
    lengths: Array = np.sum([table.extents(name, positions)[1] for name in names], axis=0)
    return lengths


KIND = Kind(
    TextRecipe,
    plan,
    lazy(__package__, "collation:collate"),
    EXAMPLES / "text",
    encode=lazy(__package__, "encoding:encode"),
    decode=lazy(__package__, "decoding:decode"),
    padded=True,
    lengths=_lengths,
    in_bulk=lazy(__package__, "bulk_masking:masked_jobs"),
    measure=lazy(__package__, "inspection:measure"),
    show=lazy(__package__, "inspection:show"),
)
