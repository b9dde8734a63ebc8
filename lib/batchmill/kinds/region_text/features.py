"""The features step: each picture's boxes, checked and cut to the recipe's shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import BadRow
from batchmill.kinds.region_text.decoding import DecodingFacts
from batchmill.kinds.region_text.layouts import BOX_COLUMNS, Boxes, Layout, read_boxes
from batchmill.pipeline.ledger import Fault
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.keyed_rows import Excerpt


@dataclass(frozen=True)
class Shape:
    """How a picture's boxes are stored."""

    most_boxes: int
    width: int  # values for each box
    dtype: str

    def boxes_at_most(self, row_bytes: Array) -> Array:
        """Judged by the lengths of rows that are not decoded yet."""
        values = row_bytes.astype(np.int64) * 3 // 16  # base64 takes 16 characters for 3 values
        boxes: Array = np.minimum(values // max(self.width - BOX_COLUMNS, 1), self.most_boxes)
        return boxes

    def bytes_at_most(self, row_bytes: Array) -> Array:
        return self.boxes_at_most(row_bytes) * (self.width * np.dtype(self.dtype).itemsize)


@shard("batchmill.kinds.region_text.features.feature_shard")
def decode_features(
    out: Output, *, rows: Excerpt, layout: Layout, shape: Shape, label_sizes: Sequence[Sequence[int]] | None
) -> DecodingFacts:
    """Write each row's `boxes`, checked and unpadded. `label_sizes` is for the layout that has no picture sizes."""
    stored = np.empty((shape.boxes_at_most(rows.sizes).sum(), shape.width), shape.dtype)
    filled = 0
    counts, faults = [], []
    for index, row in enumerate(rows):
        try:
            with np.errstate(all="ignore"):
                boxes = read_boxes(row, layout, shape.width)
                size = label_sizes[index] if label_sizes else boxes.size
                values = _kept_values(boxes, shape, size)
                _store_finite(values, stored[filled : filled + len(values)])
            counts.append(len(values))
            filled += len(values)
        except BadRow as error:
            counts.append(0)
            faults.append(Fault(index, str(error)))
    out.part("boxes", {"boxes": Ragged.from_lengths(stored[:filled], counts)})
    return DecodingFacts(faults)


def _kept_values(boxes: Boxes, shape: Shape, size: Sequence[float] | None) -> Array:
    """The first boxes, with the box columns added if they lack them."""
    values = boxes.values[: shape.most_boxes]
    if values.shape[1] == shape.width or not len(values):
        return values.reshape(len(values), shape.width)
    assert boxes.corners is not None and size is not None
    height, width = size
    if not (0 < height < math.inf and 0 < width < math.inf):
        where = "its row" if boxes.size else "`image_h` and `image_w` of its label"
        raise BadRow(f"the box columns need the picture's size from {where}, which is {height:g} by {width:g}")
    corners = boxes.corners[: shape.most_boxes]
    pixels = np.hstack([corners, corners[:, 2:] - corners[:, :2]])
    return np.hstack([values, pixels / np.array([width, height] * 3, np.float32)])


def _store_finite(values: Array, target: Array) -> None:
    """The check follows the copy, since a value may overflow in float16."""
    target[:] = values
    if not np.isfinite(target).all():
        value = values[~np.isfinite(target)][0]
        if np.isfinite(value):
            raise BadRow(f'the value {value:g} does not fit `feature_dtype = "float16"`, which ends at 65504')
        raise BadRow(f"has a value that is not finite ({value})")
