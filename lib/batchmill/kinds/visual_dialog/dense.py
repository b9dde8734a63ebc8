"""Dense annotations, which rate each option of one round, joined to a split's dialogs by their image ids."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchmill.errors import BadRow, InputError, counted
from batchmill.kinds.visual_dialog.indexing import NO_IMAGE_ID
from batchmill.kinds.visual_dialog.recipe import MAX_WIDTH
from batchmill.kinds.visual_dialog.tables import ROUNDS
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import plain_keys, read_document
from batchmill.sources.inputs import InputFile
from batchmill.sources.values import whole

FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class DenseFacts:
    options: int  # that each annotation rates
    found: int  # images of the split that have an annotation


class _Annotation(NamedTuple):
    round_id: int
    relevance: list[float]


@shard("batchmill.kinds.visual_dialog.dense.join_dense")
def join_dense(out: Output, *, file: InputFile, split: str, images: Blob, options: int) -> DenseFacts:
    """The part `rows` points each dialog into the part `dense`, whose row 0 is zeros for those without an entry."""
    ids = images.view()["image_id"].tolist()
    wanted = set(ids) - {NO_IMAGE_ID}
    if not wanted:
        raise InputError(f"{file.path} goes by image id, and the params have no `unique_img_{split}` to give the ids")
    by_image = _read_annotations(file, split, wanted, options)
    if by_image:
        options = len(next(iter(by_image.values())).relevance)

    annotations = [_Annotation(0, [0.0] * options), *by_image.values()]
    round_ids = np.array([annotation.round_id for annotation in annotations])
    relevances = np.array([annotation.relevance for annotation in annotations], np.float32)
    out.part("dense", {"round_id": round_ids, "gt_relevance": relevances})
    row_of = {image_id: row for row, image_id in enumerate(by_image, 1)}
    out.part("rows", {"row": np.array([row_of.get(image_id, 0) for image_id in ids])})
    return DenseFacts(options, found=len(by_image))


def _read_annotations(file: InputFile, split: str, wanted: set[int], option_count: int) -> dict[int, _Annotation]:
    """In a split without options, the first annotation sets the length that the others must have."""
    entries = read_document(file, plain_keys)
    if not isinstance(entries, list):
        raise InputError(f"{file.path} should be a list of objects with `image_id`, `round_id` and `gt_relevance`")
    by_image: dict[int, _Annotation] = {}
    for place, entry in enumerate(entries):
        image_id = None
        try:
            image_id = whole(entry.get("image_id") if isinstance(entry, dict) else None, "image_id")
            if image_id not in wanted:
                continue
            annotation = _annotation(entry, option_count)
            option_count = len(annotation.relevance)
            if by_image.setdefault(image_id, annotation) != annotation:
                raise BadRow("differs from an earlier entry for that image")
        except BadRow as error:
            image = "" if image_id is None else f" (image {image_id})"
            raise InputError(f"{file.path}, entry {place}{image}, for split `{split}`: {error}") from None
    return by_image


def _annotation(entry: dict[str, Any], option_count: int) -> _Annotation:
    round_id = whole(entry.get("round_id"), "round_id")
    if not 1 <= round_id <= ROUNDS:
        raise BadRow(f"`round_id` is {round_id}, outside 1..{ROUNDS}")
    relevance = entry.get("gt_relevance", entry.get("relevance"))
    if not isinstance(relevance, list) or not _fit_float32(relevance):
        raise BadRow("`gt_relevance` should be a list of finite numbers")
    if option_count and len(relevance) != option_count:
        raise BadRow(f"`gt_relevance` has {counted(len(relevance), 'value')}, not {option_count}")
    if not 0 < len(relevance) <= MAX_WIDTH:
        raise BadRow(f"`gt_relevance` has {counted(len(relevance), 'value')}, not 1 to {MAX_WIDTH:,}")
    return _Annotation(round_id, relevance)


def _fit_float32(values: list[Any]) -> bool:
    return all(type(value) in (int, float) and abs(value) <= FLOAT32_MAX for value in values)
