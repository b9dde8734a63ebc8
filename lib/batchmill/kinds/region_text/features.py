"""The features step: rows of base64 to a part of checked, unpadded boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import BadRow
from batchmill.kinds.region_text.layouts import BOX_COLUMNS, Boxes, Layout, read_boxes
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.keyed_rows import Excerpt


@dataclass(frozen=True)
class Shape:
    most_boxes: int
    width: int
    dtype: str

    def boxes_at_most(self, row_bytes: Array) -> Array:
        """From the length of a row's text, of which base64 takes 16 characters for 3 values."""
        boxes: Array = np.minimum(
            row_bytes.astype(np.int64) * 3 // (16 * max(self.width - BOX_COLUMNS, 1)), self.most_boxes
        )
        return boxes

    def bytes_at_most(self, row_bytes: Array) -> Array:
        return self.boxes_at_most(row_bytes) * (self.width * np.dtype(self.dtype).itemsize)


@shard("batchmill.kinds.region_text.features.feature_shard")
def feature_shard(
    out: Output, *, rows: Excerpt, layout: Layout, shape: Shape, label_sizes: Sequence[Sequence[int]] | None
) -> Facts:
    """A bad row keeps its place, without boxes. `label_sizes` is for the layout whose rows have no picture size."""
    stored = np.empty((shape.boxes_at_most(rows.sizes).sum(), shape.width), shape.dtype)
    counts, faults, filled = [], [], 0
    for index, row in enumerate(rows):
        try:
            with np.errstate(all="ignore"):
                boxes = read_boxes(row, layout, shape.width)
                values = _kept(boxes, shape, label_sizes[index] if label_sizes else boxes.size)
                _store(values, stored[filled : filled + len(values)])
            counts.append(len(values))
            filled += len(values)
        except BadRow as error:
            counts.append(0)
            faults.append((index, str(error)))
    out.part("boxes", {"boxes": Ragged.from_lengths(stored[:filled], counts)})
    return {"faults": faults}


def _kept(boxes: Boxes, shape: Shape, size: Sequence[float] | None) -> Array:
    values = boxes.values[: shape.most_boxes]
    if values.shape[1] == shape.width or not len(values):
        return values.reshape(len(values), shape.width)
    assert boxes.corners is not None and size is not None
    if not all(0 < side < np.inf for side in size):
        where = "its row" if boxes.size else "`image_h` and `image_w` of its label"
        raise BadRow(f"the box columns need the picture's size from {where}, which is {size[0]:g} by {size[1]:g}")
    corners = boxes.corners[: shape.most_boxes]
    pixels = np.hstack([corners, corners[:, 2:] - corners[:, :2]])
    return np.hstack([values, pixels / np.array([size[1], size[0]] * 3, np.float32)])


def _store(values: Array, place: Array) -> None:
    place[:] = values
    if not np.isfinite(place).all():
        value = values[~np.isfinite(place)][0]
        if np.isfinite(value):
            raise BadRow(f'the value {value:g} does not fit `feature_dtype = "float16"`, which ends at 65504')
        raise BadRow(f"has a value that is not finite ({value})")
