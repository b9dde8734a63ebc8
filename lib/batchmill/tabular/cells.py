"""What a cell is, and how a recipe's names find their columns."""

import datetime
import json
import math
import numbers
import posixpath
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from batchmill.errors import BadRow, quoted

Cell = str | list[str] | None  # a list is a ready-made sequence of tokens

_as_json = json.JSONEncoder(ensure_ascii=False).encode


class Nested(NamedTuple):
    """How to read a column that may hold objects."""

    telling: Sequence[str]  # text is JSON if its first object has one of these fields; any other text stays text
    is_ordered: bool = False  # the order of an object's own fields is a part of the data, as that of deeper ones is
    verbatim: Sequence[str] = ()  # inside these fields, a null is a value and not an absent field


def is_empty(cell: Cell) -> bool:
    return not cell or (isinstance(cell, str) and cell.isspace())


def name_key(name: str) -> str:
    """A form to compare names by: those that differ only in letter case or spacing have the same key."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def plain_path(cell: str) -> str:
    """One spelling of a file's name. A table made on Windows has backslashes."""
    return posixpath.normpath(cell.strip().replace("\\", "/"))


def positions_of(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted column stands, or None. An exact name wins over one in another letter case."""
    keys = list(map(name_key, names))
    positions: list[int | None] = []
    for column in wanted:
        column_key = name_key(column)
        alike = [position for position, key in enumerate(keys) if key == column_key]
        matches = [position for position in alike if names[position].strip() == column] or alike
        if len(matches) > 1:
            raise BadRow(f"has {len(matches)} columns named `{column}`; rename all but one")
        positions.append(matches[0] if matches else None)
    return positions


def listed(names: Sequence[str], most: int = 30) -> str:
    """Column names for a message."""
    shown = ", ".join(map(quoted, names[:most]))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def cell_of(value: Any, column: str) -> Cell:
    """A value from JSON, Parquet or a caller as a cell. `column` is for messages."""
    if not isinstance(value, list | tuple | np.ndarray):
        return _text(value, column)
    if isinstance(value, np.ndarray) and not value.ndim:
        return _text(value[()], column)
    items = [text for item in value if (text := _text(item, column)) is not None]
    if len(items) < len(value):
        raise BadRow(f"`{column}` is a list with a null in it")
    return items


def nested_cell(value: Any, column: str, nested: Nested) -> Cell:
    """A list of objects as the JSON of each, spelled alike from every format. One object counts as a list of one."""
    if isinstance(value, str):
        value = _objects_in(value, nested.telling) or value
    if isinstance(value, Mapping):
        value = [value]
    if not isinstance(value, list | tuple | np.ndarray):
        return _text(value, column) or None
    try:
        items = [without_nulls(item, nested.verbatim) for item in value]
        if not nested.is_ordered:
            items = [dict(sorted(item.items())) if isinstance(item, dict) else item for item in items]
        return cell_of(list(map(_as_json, items)), column) or None
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRow(f"`{column}` holds what JSON cannot: {error}") from None


def _objects_in(text: str, telling: Sequence[str]) -> list[Any] | None:
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    items = value if isinstance(value, list) else [value]
    is_told = items and isinstance(items[0], dict) and any(name in items[0] for name in telling)
    return items if is_told else None


def without_nulls(value: Any, verbatim: Sequence[str] = (), is_verbatim: bool = False) -> Any:
    """Parquet fills the fields that an object lacks with null, so the two count as the same outside `verbatim`."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        kept = ((key, item) for key, item in value.items() if item is not None or is_verbatim)
        return {key: without_nulls(item, verbatim, is_verbatim or key in verbatim) for key, item in kept}
    if isinstance(value, list | tuple | np.ndarray):
        return [without_nulls(item, verbatim, is_verbatim) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _text(value: Any, column: str) -> str | None:
    """A number is its decimal text: 1 and 1.0 are "1"."""
    if isinstance(value, str | bytes):
        try:
            if isinstance(value, bytes):
                return value.decode()
            if type(value) is str and value.isascii():
                return value
            return value.encode().decode()  # fails on a lone surrogate, and makes a plain str of NumPy's or an enum's
        except UnicodeError:
            raise BadRow(f"`{column}` is not valid Unicode text") from None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return None
        return np.format_float_positional(value + 0.0, trim="-")  # adding 0.0 turns -0.0 into 0.0
    if isinstance(value, numbers.Number):
        return str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' own nulls
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, PurePath):
        return _text(str(value), column)
    raise BadRow(f"`{column}` holds a {type(value).__name__}; it should be text, a number, or a flat list of them")
