"""Columns of any shape, value and name, in a kind from outside."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import batchmill
from batchmill import registry
from batchmill.columns.arrays import Ragged
from batchmill.columns.parts import serialize, view_part
from batchmill.tabular.row_kind import Rows, TableRecipe, plan_rows

COUNT = 400
ODD_NAMES = ["offsets", "values", "utf8", "lengths", "x.values", "x.offsets", "y.utf8", "z.offsets", ".values"]


def sample(number):
    length = number % 5
    steps = np.arange(length) + number
    extremes = np.resize([np.inf, -1.5, np.nan, -np.inf], length)
    return {
        "frames": (steps[:, None] * [1, -2, 3]).astype(np.float32),
        "cubes": steps[:, None, None] * np.array([[1, 2], [3, 100]]),
        "flags": steps[:, None] % [2, 3] == 0,
        "hollow": np.empty((length, 0), np.float32),
        **{np.dtype(dtype).name: extremes.astype(dtype) for dtype in (np.float16, np.float32, np.float64)},
        **{name: number + place for place, name in enumerate(ODD_NAMES)},
        "values.values.values": steps,
        "offsets.offsets": f"text {number}",
    }


def convert(row):
    return sample(int(row["number"]))


def plan(recipe, inputs):
    return plan_rows(recipe, inputs, Rows(partial(convert), ["number"], {}, {}))


def collate(request):
    rows = request.rows
    return rows | {"mixed": rows["frames"] @ rows["frames"].new_full((3,), 1.001)}


KIND = registry.Kind(TableRecipe, plan, collate, Path(), padded=True)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.BUNDLED, "odd", f"{__name__}:KIND")
    (tmp_path / "rows.csv").write_text("number\n" + "".join(f"{number}\n" for number in range(COUNT)))
    (tmp_path / "odd.toml").write_text('kind = "odd"\n[splits.train]\nfiles = "rows.csv"\n')
    return batchmill.build(tmp_path / "odd.toml", tmp_path / "out", device="cpu")


def assert_holds(batch, positions):
    samples = list(map(sample, positions))
    for name, first in samples[0].items():
        values = [one[name] for one in samples]
        if isinstance(first, np.ndarray):
            lengths = list(map(len, values))
            expected = np.zeros((len(values), max(lengths), *first.shape[1:]), first.dtype)
            for row, value in zip(expected, values, strict=True):
                row[: len(value)] = value
            assert batch[f"{name}.lengths"].tolist() == lengths
            assert batch[name].shape == expected.shape
            assert batch[name].numpy().astype(first.dtype).tobytes() == expected.tobytes(), name
        else:
            assert list(batch[name]) == values, name


@pytest.mark.parametrize("route", ["windows", "outliers", "sent", "resident"])
def test_every_column_comes_back_padded_with_zeros(cache, monkeypatch, torch_only, route):
    assert len(cache._contents.manifest.tables["train"]) > 1
    if route == "outliers":
        monkeypatch.setattr("batchmill.columns.table.MOST_PADDING", 0)
    if route in ("sent", "resident"):
        torch_only()
    for size in (1, 7, COUNT):
        loader = cache.loader("train", size, shuffle=True, device_budget=1 << 30 if route == "resident" else 0)
        for batch in loader:
            assert_holds(batch, loader.positions)


def test_the_callers_autocast_does_not_reach_collation(cache):
    expected = cache.batch("train", range(9))["mixed"]
    with torch.autocast("cpu"):
        found = cache.batch("train", range(9))["mixed"]
        assert torch.is_autocast_enabled("cpu")
    assert found.dtype == torch.float32 and torch.equal(found, expected)


def test_a_view_of_a_part_has_the_odd_names_too():
    pieces, rows = serialize({name: np.array([place, 7]) for place, name in enumerate(ODD_NAMES)})
    viewed = view_part(np.frombuffer(b"".join(pieces), np.uint8), rows)
    assert {name: column.tolist() for name, column in viewed.items()} == {
        name: [place, 7] for place, name in enumerate(ODD_NAMES)
    }


@pytest.mark.parametrize("name", ["x.values", "x.offsets", "x.utf8", "x.lengths"])
def test_a_name_that_another_column_needs_is_refused(name):
    ragged = Ragged.from_rows([[1, 2], [3]], np.int64)
    with pytest.raises(batchmill.InputError, match=f"`x` needs the name `{name}`"):
        serialize({"x": ragged, name: np.array([5, 6])})
    assert serialize({"x": ragged, "x.lengths": np.array([2, 1])})[1] == 2
