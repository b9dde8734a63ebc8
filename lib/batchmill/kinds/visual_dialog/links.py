"""A split's final dialogs: each one's rows in the side tables, and its origins."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Array, Ragged
from batchmill.kinds.visual_dialog.features import FeatureFile
from batchmill.kinds.visual_dialog.pieces import image_label
from batchmill.kinds.visual_dialog.tables import TEXTS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output


@shard("batchmill.kinds.visual_dialog.links.link_shard")
def link_shard(
    out: Output,
    *,
    images: Blob,
    used: Blob,
    features: FeatureFile | None,
    not_finite: Sequence[int],
    dense_rows: Blob | None,
    tokens: Sequence[Blob],
) -> Facts:
    found = images.view()
    spoiled = found["keep"] & np.isin(found["row"], not_finite)
    rejects = [
        (0, found["number"][i], image_label(found["image_id"][i]), _not_finite(features, found["row"][i]))
        for i in np.flatnonzero(spoiled)
        if features
    ]
    out.part("rejects", reject_columns(rejects))
    keep = found["keep"] & ~spoiled
    for number, own in enumerate(np.split(keep, np.cumsum([blob.rows for blob in tokens])[:-1])):
        out.part(f"keep {number}", {"keep": own})

    kept = np.flatnonzero(keep)
    links, origins = {"image_id": found["image_id"][kept], "options": kept}, [found["number"][kept]]
    links["longest"] = np.concatenate([_longest(blob) for blob in tokens])[kept]
    if features:
        links["features"] = used.view()["row"].searchsorted(found["row"][kept])
        origins.append(found["row"][kept])
    if dense_rows:
        links["dense"] = dense_rows.view()["row"][kept]
    out.part("links", links)
    out.part("names", {"name": list(compress(found["name"].to_pylist(), keep))})
    columns = {"source": np.tile(np.arange(len(origins)), len(kept)), "number": np.column_stack(origins).ravel()}
    out.part("origins", {name: Ragged.from_lengths(own, [len(origins)] * len(kept)) for name, own in columns.items()})
    return {"kept": len(kept)}


def _longest(tokens: Blob) -> Array:
    """The most tokens in each dialog's questions, answers and caption. The loader needs them on the host."""
    columns, longest = tokens.view(), np.zeros((tokens.rows, len(TEXTS)), np.int64)
    for place, name in enumerate(TEXTS):
        if (lengths := columns.get(f"{name}_len")) is not None:
            longest[:, place] = lengths.max(1) if lengths.ndim > 1 else lengths
    return longest


def _not_finite(features: FeatureFile, row: int) -> str:
    return f"`{features.table}` row {row} in {features.name} is not finite, or too large for float32"
