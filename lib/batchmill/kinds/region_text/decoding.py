"""Decoding the rows of label, answer and feature files, in the formats that Oscar and its relatives write.

A bad row keeps its place in what a shard writes, empty. So leaving a sample out never rewrites a heavy part.
"""

import binascii
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pybase64

from batchmill.columns.arrays import Array, Ragged, strings
from batchmill.errors import BadRow, counted, quoted
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.documents import check_text_size
from batchmill.sources.keyed_rows import Excerpt
from batchmill.sources.lines import decoded, json_value
from batchmill.storage.nesting import PastLimit

Layout = Literal["oscar", "captioning", "scene graph", "bottom-up", "lxmert"]
COLUMN_COUNTS: dict[Layout, int] = {"lxmert": 10, "bottom-up": 6, "oscar": 3}  # the other two have an id and JSON

BOX_COLUMNS = 6  # the values that place a box in its picture: two corners, a width and a height
FLOAT_BYTES = 4
CORNER_BYTES = 4 * FLOAT_BYTES  # of one box
MAX_COUNT_DIGITS = 9
MAX_PIXELS = 2**31 - 1  # of a picture's side
MOST_CELLS = 64
NO_SIZE = (0, 0)


class CutShort(BadRow):
    """The row ends early, as where a writer was killed. Another row with its id may be whole."""


class Fault(NamedTuple):
    row: int
    cause: str


@dataclass(frozen=True)
class DecodingFacts:
    faults: list[Fault]


# Labels and answers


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


# Features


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


class Boxes(NamedTuple):
    values: Array  # [n, width], or [n, width - 6] if the box columns are still to be added
    corners: Array | None = None  # [n, 4] in pixels
    size: tuple[float, float] | None = None  # the picture's height and width, where the row has them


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


# The five layouts of a feature row


def layout_of(rows: Iterable[bytes]) -> Layout:
    """That of the first row that shows one. A title may not, nor a picture without boxes."""
    cell_counts = []
    for row in rows:
        cells = _cells(row)
        if len(cells) == 2 and cells[1].startswith((b"{", b"[")):
            return "captioning" if b'"num_boxes"' in cells[1] else "scene graph"
        # A picture without boxes has a count of 0, and then only empty cells.
        has_no_boxes = cells[-1:] == [b"0"]
        most_columns = row.count(b"\t") + 1 if has_no_boxes else len(cells)
        for layout, columns in COLUMN_COUNTS.items():
            if len(cells) <= columns <= most_columns:
                return layout
        cell_counts.append(len(cells))
    raise BadRow(
        f"has {counted(cell_counts[0], 'column')}, which is no known layout: 3 (Oscar), 2 with JSON (Oscar captioning, "
        "scene_graph_benchmark), 6 (bottom-up-attention) or 10 (LXMERT), with tabs, no quotes and LF after a row"
    )


def read_boxes(row: bytes, layout: Layout, width: int) -> Boxes:
    if layout == "scene graph":
        return _scene_graph_boxes(read_json(row), width)
    if layout == "captioning":
        return _captioning_boxes(read_json(row), width)
    if layout == "oscar":
        _, count, features = _all_cells(row, COLUMN_COUNTS[layout], arrays=1)
        return Boxes(_values(features, _box_count(count), width, has_corners=False))
    return _boxes_with_corners(row, layout, width)


def _scene_graph_boxes(record: Any, width: int) -> Boxes:
    try:
        objects = record["objects"] if isinstance(record, dict) else record
        rows = [_values(entry["feature"], 1, width, has_corners=True) for entry in objects]
        corners = np.array([entry["rect"] for entry in objects], np.float32).reshape(len(rows), 4)
        return Boxes(np.concatenate(rows) if rows else np.empty((0, width), np.float32), corners)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise BadRow("each of `objects` needs a `rect` of four numbers and a `feature`, all of one size") from None


def _captioning_boxes(record: object, width: int) -> Boxes:
    if not isinstance(record, dict) or not isinstance(record.get("features"), str):
        raise BadRow("its JSON should have `num_boxes` and `features`")
    count = _box_count(str(record.get("num_boxes")))
    return Boxes(_values(record["features"], count, width, has_corners=False))


def _boxes_with_corners(row: bytes, layout: Layout, width: int) -> Boxes:
    """A row of bottom-up-attention or of LXMERT."""
    cells = _all_cells(row, COLUMN_COUNTS[layout], arrays=2)
    count_cell, corners_cell, features_cell = cells[-3:]
    count = _box_count(count_cell)
    values = _values(features_cell, count, width, has_corners=True)
    corners = _from_base64(corners_cell)
    expected = CORNER_BYTES * count
    if len(corners) != expected:
        raise BadRow(f"its boxes take {len(corners):,} bytes, not the {expected:,} of {count} times 4 float32")
    first, second = map(_side, cells[1:3])
    size = (first, second) if layout == "lxmert" else (second, first)  # bottom-up-attention has the width first
    return Boxes(values, np.frombuffer(corners, "<f4").reshape(count, 4), size)


def _all_cells(row: bytes, columns: int, arrays: int) -> list[bytes]:
    """The row ends with the number of boxes and then so many `arrays`, which may be absent if that number is 0."""
    cells = _cells(row)
    if len(cells) == columns:
        return cells
    if len(cells) == columns - arrays and cells[-1] == b"0":
        return cells + [b""] * arrays
    fault = f"{counted(len(cells), 'column')}, not {columns}"
    if len(cells) < columns:
        raise CutShort(f"the row is cut short: {fault}")
    raise BadRow(f"the row has {fault}")


def _box_count(cell: bytes | str) -> int:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    if not (text.isascii() and text.isdecimal() and len(text) <= MAX_COUNT_DIGITS):
        raise BadRow(f"its number of boxes is {quoted(text)}")
    return int(text)


def _side(cell: bytes) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan  # a fault only if the box columns need it


def _values(text: bytes | str, count: int, width: int, has_corners: bool) -> Array:
    """The values of `count` boxes. If the row has their corners, the box columns may be left for us to add."""
    data = _from_base64(text)
    allowed_widths = (width, width - BOX_COLUMNS) if has_corners else (width,)
    for allowed in allowed_widths:
        if len(data) == FLOAT_BYTES * count * allowed and allowed >= 0:
            return np.frombuffer(data, "<f4").reshape(count, allowed)
    raise _wrong_size(len(data), count, width, allowed_widths)


def _wrong_size(size: int, count: int, width: int, allowed_widths: Sequence[int]) -> BadRow:
    expected = FLOAT_BYTES * count * width
    is_short = size < expected
    if count and size % (2 * count) == 0:  # each box has a whole number of values, at least as float16
        actual = size / FLOAT_BYTES / count
        cause = _likely_cause(actual, width, allowed_widths)
        message = f"has {actual:g} values a box, and `img_feature_dim` is {width}; {cause}"
    else:
        fault = "the row is cut short" if is_short else "the number of boxes is wrong"
        message = f"{fault}: {size:,} bytes for {count} boxes, not {expected:,}"
    return CutShort(message) if is_short else BadRow(message)


def _likely_cause(actual: float, width: int, allowed_widths: Sequence[int]) -> str:
    if actual == width - BOX_COLUMNS:
        return "the 6 box columns are likely missing"
    if actual / 2 in allowed_widths:
        return "they are likely float64, and should be float32"
    if actual * 2 in allowed_widths:
        return "they are likely float16, and should be float32"
    if actual < width:
        return "set it to match, unless the row is cut short"
    return "set it to match"


def _from_base64(text: bytes | str) -> bytes:
    try:
        return pybase64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        if text[:2] in (b"b'", "b'"):
            raise BadRow("its base64 is written as b'...'; decode the bytes before writing them") from None
        if len(text) % 4:
            raise CutShort("the row is cut short, in its base64") from None
        raise BadRow("invalid base64") from None


# The cells of any row


def read_json(row: bytes) -> object:
    """The value in a row that is an id and JSON."""
    cells = _cells(row)
    if len(cells) < 2:
        raise CutShort("the row is cut short, or has no tab after its id")
    if len(cells) > 2:
        raise BadRow(f"the row has {len(cells)} columns; it should have an id and JSON")
    text = decoded(cells[1])
    try:
        return json_value(text)
    except BadRow as error:
        if isinstance(error.__context__, PastLimit):
            raise
        if text.startswith('"'):
            raise BadRow("its JSON is in quotes; write the file without quoting") from None
        without_advice = str(error).partition(";")[0]
        raise CutShort(f"the row is cut short or has {without_advice}") from None


def _cells(row: bytes) -> list[bytes]:
    """Stripped, and without empty ones at the end. `find` crosses a long cell many times faster than `split`."""
    cells: list[bytes] = []
    start = 0
    while len(cells) < MOST_CELLS and (end := row.find(b"\t", start)) >= 0:
        cells.append(row[start:end].strip())
        start = end + 1
    cells.append(row[start:].strip())
    while cells and not cells[-1]:
        cells.pop()
    return cells
