"""The five layouts of a feature row."""

import binascii
import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pybase64

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.region_text.cells import CutShort, cells_of, json_cell

Layout = Literal["oscar", "captioning", "scene graph", "bottom-up", "lxmert"]
BOX_COLUMNS = 6
_COLUMNS: dict[Layout, int] = {"oscar": 3, "bottom-up": 6, "lxmert": 10}


class Boxes(NamedTuple):
    values: Array  # [n, D], or [n, D - 6] if the box columns are still to be added
    corners: Array | None = None  # [n, 4] in pixels
    size: tuple[float, float] | None = None  # height and width, where the row has them


def layout_of(rows: Iterable[bytes]) -> Layout:
    """That of the first row that shows one; a title or a picture without boxes may not."""
    counts = []
    for row in rows:
        cells = cells_of(row)
        if len(cells) == 2 and cells[1].startswith((b"{", b"[")):
            return "captioning" if b'"num_boxes"' in cells[1] else "scene graph"
        counts.append(len(cells))
        # The last cells of a picture without boxes are empty.
        for layout, columns in reversed(_COLUMNS.items()):
            if columns == len(cells) or (len(cells) < columns <= row.count(b"\t") + 1 and cells[-1:] == [b"0"]):
                return layout
    raise BadRow(
        f"has {counted(counts[0], 'column')}, which is no known layout: 3 (Oscar), 2 with JSON (Oscar captioning, "
        "scene_graph_benchmark), 6 (bottom-up-attention) or 10 (LXMERT), with tabs, no quotes and LF after a row"
    )


def read_boxes(row: bytes, layout: Layout, width: int) -> Boxes:
    cells = cells_of(row)
    if layout == "scene graph":
        return _scene_graph(json_cell(cells), width)
    if layout == "captioning":
        if not isinstance(record := json_cell(cells), dict) or not isinstance(record.get("features"), str):
            raise BadRow("its JSON should have `num_boxes` and `features`")
        return Boxes(_values(record["features"], _count(str(record.get("num_boxes"))), width, False))
    columns = _COLUMNS[layout]
    at = columns - (2 if layout == "oscar" else 3)  # the count; arrays follow it
    if len(cells) != columns and cells[at:] != [b"0"]:
        fault = f"{counted(len(cells), 'column')}, not {columns}"
        raise CutShort(f"the row is cut short: {fault}") if len(cells) < columns else BadRow(f"the row has {fault}")
    count, arrays = _count(cells[at].decode(errors="replace")), [*cells[at + 1 :], b"", b""]
    if layout == "oscar":
        return Boxes(_values(arrays[0], count, width, False))
    values, corners = _values(arrays[1], count, width, True), _decoded(arrays[0])
    if len(corners) != 16 * count:
        raise BadRow(f"its boxes take {len(corners):,} bytes, not the {16 * count:,} of {count} times 4 float32")
    first, second = map(_side, cells[1:3])
    size = (first, second) if layout == "lxmert" else (second, first)
    return Boxes(values, np.frombuffer(corners, "<f4").reshape(count, 4), size)


def _scene_graph(record: Any, width: int) -> Boxes:
    try:
        objects = record["objects"] if isinstance(record, dict) else record
        rows = [_values(entry["feature"], 1, width, True) for entry in objects]
        corners = np.array([entry["rect"] for entry in objects], np.float32).reshape(len(rows), 4)
        return Boxes(np.concatenate(rows) if rows else np.empty((0, width), np.float32), corners)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise BadRow("each of `objects` needs a `rect` of four numbers and a `feature`, all of one size") from None


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise BadRow(f"its number of boxes is {quoted(text)}")
    return int(text)


def _side(cell: bytes) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan  # a fault only if the box columns need it


def _decoded(text: bytes | str) -> bytes:
    try:
        return pybase64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        if text[:2] in (b"b'", "b'"):
            raise BadRow("its base64 is written as b'...'; decode the bytes before writing them") from None
        raise (CutShort("the row is cut short, in its base64") if len(text) % 4 else BadRow("invalid base64")) from None


def _values(text: bytes | str, count: int, width: int, has_corners: bool) -> Array:
    data = _decoded(text)
    for allowed in [width, *[width - BOX_COLUMNS] * has_corners]:
        if len(data) == 4 * count * allowed and allowed >= 0:
            return np.frombuffer(data, "<f4").reshape(count, allowed)
    error = CutShort if len(data) < 4 * count * width else BadRow
    if not count or len(data) % (2 * count):
        fault = "the row is cut short" if error is CutShort else "the number of boxes is wrong"
        raise error(f"{fault}: {len(data):,} bytes for {count} boxes, not {4 * count * width:,}")
    found = len(data) / 4 / count
    raise error(f"has {found:g} values a box, and `img_feature_dim` is {width}; {_cause(found, width, has_corners)}")


def _cause(found: float, width: int, has_corners: bool) -> str:
    widths = [width, *[width - BOX_COLUMNS] * has_corners]
    if found == width - BOX_COLUMNS:
        return "the 6 box columns are likely missing"
    if found / 2 in widths or found * 2 in widths:
        return f"they are likely {'float64' if found / 2 in widths else 'float16'}, and should be float32"
    return "set it to match" + ", unless the row is cut short" * (found < width)
