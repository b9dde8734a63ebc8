"""Arrow arrays as the plain Python values that JSON would hold."""

import datetime
from decimal import Decimal
from itertools import islice
from typing import Any
from uuid import UUID

import pyarrow
from pyarrow import types

LISTS = (
    pyarrow.ListType,
    pyarrow.LargeListType,
    pyarrow.FixedSizeListType,
    pyarrow.ListViewType,
    pyarrow.LargeListViewType,
)


def plain_values(array: Any) -> list[Any]:
    """Dates, times, decimals and UUIDs become text, at any depth."""
    arrow_type = array.type
    if types.is_dictionary(arrow_type):
        return _decoded(array)
    if types.is_map(arrow_type):
        pairs = array.cast(pyarrow.list_(arrow_type.field(0).type))
        return [None if row is None else dict(map(_entry, row)) for row in plain_values(pairs)]
    if isinstance(arrow_type, LISTS):
        items = iter(plain_values(array.flatten()))
        lengths = array.value_lengths().to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    if types.is_struct(arrow_type):
        return _dicts(array)
    if types.is_float16(arrow_type) or types.is_float32(arrow_type):  # 0.1 should not become 0.10000000149
        return list(map(float, array.to_numpy(zero_copy_only=False).astype(str)))  # a null is NaN
    values: list[Any] = array.to_pylist()
    if types.is_temporal(arrow_type) or types.is_decimal(arrow_type) or arrow_type == pyarrow.uuid():
        return list(map(spelled_out, values))
    return values


def spelled_out(value: Any) -> Any:
    """A date or time as ISO text, and a decimal as any other number: 1.50 is "1.5". Other values stay."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        text = f"{value:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return str(value) if isinstance(value, UUID) else value


def _entry(pair: dict[str, Any]) -> tuple[str, Any]:
    key, value = pair.values()
    return str(key), value


def _decoded(array: Any) -> list[Any]:
    """Arrow cannot decode a dictionary of string views, which Polars writes."""
    value_type = array.type.value_type
    if types.is_string_view(value_type) or types.is_binary_view(value_type):
        return list(array.to_pylist())
    return plain_values(array.dictionary_decode())


def _dicts(array: Any) -> list[Any]:
    names = [field.name for field in array.type]
    columns = list(map(plain_values, array.flatten()))
    rows = zip(array.is_valid().to_pylist(), *columns, strict=True)
    return [dict(zip(names, values, strict=True)) if is_valid else None for is_valid, *values in rows]
