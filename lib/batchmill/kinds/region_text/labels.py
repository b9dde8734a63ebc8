"""Decoding the rows of label and answer files, which give each text b and each picture's size."""

from typing import Any

import numpy as np

from batchmill.columns.arrays import strings
from batchmill.errors import BadRow
from batchmill.kinds.region_text.decoding import DecodingFacts, read_json
from batchmill.pipeline.ledger import Fault
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.keyed_rows import Excerpt
from batchmill.sources.values import check_text_size

MAX_PIXELS = 2**31 - 1  # of a picture's side
NO_SIZE = (0, 0)


@shard("batchmill.kinds.region_text.labels.label_shard")
def decode_labels(out: Output, *, rows: Excerpt, are_answers: bool, use_b: bool, use_gtlabels: bool) -> DecodingFacts:
    """Write each row's text b in `texts`, and its picture's height and width in `sizes`."""
    texts = []
    sizes = []
    faults = []
    for index, row in enumerate(rows):
        try:
            record = read_json(row)
            if are_answers:
                size = NO_SIZE
                text = _answer(record) if use_b else ""
            else:
                size = _picture_size(record)
                text = _tags(record, use_gtlabels) if use_b else ""
            check_text_size(text, "its text")
        except BadRow as error:
            text, size = "", NO_SIZE
            faults.append(Fault(index, str(error)))
        texts.append(text)
        sizes.append(size)
    out.part("texts", {"text": strings(texts)})
    out.part("sizes", {"size": np.array(sizes, np.int64)})
    return DecodingFacts(faults)


def _picture_size(label: object) -> tuple[int, int]:
    """Height and width. A bare list of objects has neither."""
    if isinstance(label, list):
        return NO_SIZE
    if not isinstance(label, dict):
        raise BadRow("its JSON should be an object with `image_h`, `image_w` and `objects`, or a list of objects")
    for key in ("image_h", "image_w"):
        side = label.get(key)
        if side is None:
            raise BadRow(f"`{key}` is missing")
        if type(side) not in (int, float) or not 0 <= side <= MAX_PIXELS or side % 1:
            raise BadRow(f"`{key}` is no whole number of pixels")
    return int(label["image_h"]), int(label["image_w"])


def _tags(label: object, use_gtlabels: bool) -> str:
    key = "objects"
    objects = label
    if isinstance(label, dict):
        if use_gtlabels and label.get("gt_objects"):
            key = "gt_objects"
        objects = label.get(key)
    if not isinstance(objects, list) or not all(isinstance(entry, dict) for entry in objects):
        raise BadRow(f"`{key}` should be a list of objects")
    text = _joined([entry.get("class") for entry in objects])
    if text is None:
        raise BadRow(f"each of `{key}` needs a `class` that is text")
    return text


def _answer(answer: object) -> str:
    labels = answer.get("labels") if isinstance(answer, dict) else None
    text = _joined(labels) if isinstance(labels, list) else None
    if text is None:
        raise BadRow("`labels` should be a list of texts")
    return text


def _joined(words: list[Any]) -> str | None:
    """None unless all are texts that UTF-8 can hold."""
    try:
        return " ".join(words).encode().decode()
    except (TypeError, UnicodeError):
        return None
