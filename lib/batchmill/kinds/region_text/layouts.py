"""The five layouts of a feature row that Oscar and its relatives write, and reading the boxes of each."""

import binascii
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pybase64

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.region_text.decoding import CutShort, cells_of, read_json

Layout = Literal["oscar", "captioning", "scene graph", "bottom-up", "lxmert"]
COLUMN_COUNTS: dict[Layout, int] = {"lxmert": 10, "bottom-up": 6, "oscar": 3}  # the other two have an id and JSON

BOX_COLUMNS = 6  # the values that place a box in its picture: two corners, a width and a height
FLOAT_BYTES = 4
CORNER_BYTES = 4 * FLOAT_BYTES  # of one box
MAX_COUNT_DIGITS = 9


class Boxes(NamedTuple):
    values: Array  # [n, width], or [n, width - 6] if the box columns are still to be added
    corners: Array | None = None  # [n, 4] in pixels
    size: tuple[float, float] | None = None  # the picture's height and width, where the row has them


def layout_of(rows: Iterable[bytes]) -> Layout:
    """That of the first row that shows one. A title may not, nor a picture without boxes."""
    cell_counts = []
    for row in rows:
        cells = cells_of(row)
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
    cells = cells_of(row)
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
