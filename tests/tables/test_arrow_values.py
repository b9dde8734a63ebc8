"""The cells that Arrow's types give, in Parquet and Arrow files alike."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tests.tables.arrow_files import cells

NOON = datetime.datetime(2024, 2, 29, 12, 30)
ID = uuid.UUID(int=7)
VALUES = {
    "date": (pa.array([NOON.date(), None]), ["2024-02-29", None]),
    "date64": (pa.array([NOON.date()], pa.date64()), ["2024-02-29"]),
    "time": (pa.array([NOON.time()], pa.time64("ns")), ["12:30:00"]),
    "seconds": (pa.array([NOON], pa.timestamp("s")), ["2024-02-29T12:30:00"]),
    "nanoseconds": (pa.array([0, 1], pa.timestamp("ns")), ["1970-01-01T00:00:00", "1970-01-01T00:00:00.000000001"]),
    "zone": (pa.array([0], pa.timestamp("ms", "Europe/Oslo")), ["1970-01-01T01:00:00+01:00"]),
    "decimal": (pa.array(map(Decimal, ["1.50", "100", "0", "-1E-9"])), ["1.5", "100", "0", "-0.000000001"]),
    "whole decimal": (pa.array([Decimal(100)]), ["100"]),
    "half": (pa.array(np.array([0.1], np.float16)), ["0.1"]),
    "floats in lists": (pa.array([[0.1, 2], None, []], pa.list_(pa.float32())), [["0.1", "2"], None, []]),
    "null float": (pa.array([None, 0.3], pa.float32()), [None, "0.3"]),
    "fixed lists": (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2))[1:], [None, ["3", "4"]]),
    "dictionary": (pa.array([NOON.date(), None]).dictionary_encode(), ["2024-02-29", None]),
    "views": (pa.DictionaryArray.from_arrays([1, None], pa.array(["a", "b"], pa.string_view())), ["b", None]),
    "uuid": (pa.array([ID.bytes], pa.uuid()), [str(ID)]),
}


@pytest.mark.parametrize(("array", "expected"), VALUES.values(), ids=VALUES)
def test_a_type_gives_its_text(array, expected):
    assert cells({"x": array}, "x") == expected


def test_a_date_out_of_range_spoils_only_its_row():
    first, second, third = cells({"x": pa.array([0, 2**30, 1], pa.date32())}, "x")
    assert (first, third) == ("1970-01-01", "1970-01-02")
    assert second.startswith("`x` cannot be read")


NESTED = {
    "data": [{"Text": "a", "tags": ["x", "y"]}, None, {"Text": None, "tags": []}],
    "turns": [[{"on": NOON.date()}], [], None],
    "data.id": [1, 2, 3],
    "by_language": pa.array([[("en", "b")], [("de", "c")], None], pa.map_(pa.string(), pa.string())),
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("data.text", ["a", None, None]),
        ("data.tags.1", ["y", None, None]),
        ("data.id", ["1", "2", "3"]),
        ("turns.on", [["2024-02-29"], [], None]),
        ("turns.0.on", ["2024-02-29", None, None]),
        ("by_language.en", ["b", None, None]),
    ],
)
def test_dotted_names(name, expected):
    assert cells(NESTED, name) == expected
    assert cells(pa.table(NESTED)[1:], name) == expected[1:]
