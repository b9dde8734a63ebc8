"""Label and answer rows as a text b, with the picture's size."""

from typing import Any

import numpy as np

from batchmill.columns.arrays import strings
from batchmill.errors import BadRow
from batchmill.kinds.region_text.cells import cells_of, json_cell
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.documents import check_text_size
from batchmill.sources.keyed_rows import Excerpt


@shard("batchmill.kinds.region_text.labels.label_shard")
def label_shard(out: Output, *, rows: Excerpt, are_answers: bool, use_b: bool, use_gtlabels: bool) -> Facts:
    """A bad row keeps its place, empty."""
    texts, sizes, faults = [], [], []
    for index, row in enumerate(rows):
        try:
            value = json_cell(cells_of(row))
            size = (0, 0) if are_answers else _size(value)
            text = "" if not use_b else _answer(value) if are_answers else _tags(value, use_gtlabels)
            check_text_size(text, "its text")
        except BadRow as error:
            text, size = "", (0, 0)
            faults.append((index, str(error)))
        texts.append(text)
        sizes.append(size)
    out.part("texts", {"text": strings(texts)})
    out.part("sizes", {"size": np.array(sizes, np.int64)})
    return {"faults": faults}


def _size(label: Any) -> tuple[int, int]:
    """Height and width."""
    if isinstance(label, list):
        return 0, 0
    if not isinstance(label, dict):
        raise BadRow("its JSON should be an object with `image_h`, `image_w` and `objects`, or a list of objects")
    for key in ("image_h", "image_w"):
        if type(side := label.get(key)) not in (int, float) or not 0 <= label[key] < 2**31 or label[key] % 1:
            raise BadRow(f"`{key}` is {'missing' if side is None else 'no whole number of pixels'}")
    return int(label["image_h"]), int(label["image_w"])


def _tags(label: Any, use_gtlabels: bool) -> str:
    key = "gt_objects" if use_gtlabels and isinstance(label, dict) and label.get("gt_objects") else "objects"
    objects = label.get(key) if isinstance(label, dict) else label
    if not isinstance(objects, list) or not all(isinstance(entry, dict) for entry in objects):
        raise BadRow(f"`{key}` should be a list of objects")
    return _joined([entry.get("class") for entry in objects], f"each of `{key}` needs a `class` that is text")


def _answer(answer: Any) -> str:
    labels = answer.get("labels") if isinstance(answer, dict) else None
    return _joined(labels if isinstance(labels, list) else [None], "`labels` should be a list of texts")


def _joined(words: list[Any], otherwise: str) -> str:
    try:
        return " ".join(words).encode().decode()
    except (TypeError, UnicodeError):
        raise BadRow(otherwise) from None
