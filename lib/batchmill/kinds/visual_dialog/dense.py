"""Dense annotations, joined to a split's dialogs by image id."""

from typing import Any

import numpy as np

from batchmill.errors import BadRow, InputError, counted
from batchmill.kinds.visual_dialog.recipe import MAX_WIDTH
from batchmill.kinds.visual_dialog.tables import ROUNDS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import plain_keys, read_document, whole
from batchmill.sources.inputs import InputFile

FLOAT32_MAX = float(np.finfo(np.float32).max)


@shard("batchmill.kinds.visual_dialog.dense.join_dense")
def join_dense(out: Output, *, file: InputFile, split: str, images: Blob, options: int) -> Facts:
    """Row 0 of the table is for dialogs without an entry. In a split without options, the first entry gives K."""
    ids = images.view()["image_id"].tolist()
    if not (wanted := set(ids) - {-1}):
        raise InputError(f"{file.path} goes by image id, and the params have no `unique_img_{split}` to give the ids")
    if not isinstance(entries := read_document(file, plain_keys), list):
        raise InputError(f"{file.path} should be a list of objects with `image_id`, `round_id` and `gt_relevance`")
    found: dict[int, tuple[int, list[float]]] = {}
    for place, entry in enumerate(entries):
        image = None
        try:
            if (image := whole(entry.get("image_id") if isinstance(entry, dict) else None, "image_id")) in wanted:
                annotation = _annotation(entry, options)
                options = len(annotation[1])
                if found.setdefault(image, annotation) != annotation:
                    raise BadRow("differs from an earlier entry for that image")
        except BadRow as error:
            named = f" (image {image})" * (image is not None)
            raise InputError(f"{file.path}, entry {place}{named}, for split `{split}`: {error}") from None

    rounds, relevances = zip((0, [0.0] * options), *found.values(), strict=True)
    rows = {image: row for row, image in enumerate(found, 1)}
    out.part("dense", {"round_id": np.array(rounds), "gt_relevance": np.array(relevances, np.float32)})
    out.part("rows", {"row": np.array([rows.get(image, 0) for image in ids])})
    return {"options": options, "found": len(found)}


def _annotation(entry: dict[str, Any], options: int) -> tuple[int, list[float]]:
    if not 1 <= (number := whole(entry.get("round_id"), "round_id")) <= ROUNDS:
        raise BadRow(f"`round_id` is {number}, outside 1..{ROUNDS}")
    values = entry.get("gt_relevance", entry.get("relevance"))
    if not isinstance(values, list) or not all(type(v) in (int, float) and abs(v) <= FLOAT32_MAX for v in values):
        raise BadRow("`gt_relevance` should be a list of finite numbers")
    if not 0 < len(values) <= MAX_WIDTH or len(values) != (options or len(values)):
        raise BadRow(f"`gt_relevance` has {counted(len(values), 'value')}, not {options or f'1 to {MAX_WIDTH:,}'}")
    return number, values
