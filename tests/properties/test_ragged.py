"""Ragged columns and tables against lists of lists."""

from itertools import accumulate, pairwise

import numpy as np
import pytest
import torch

from batchmill.columns.arrays import Ragged
from batchmill.columns.padding import Padded, in_batches
from batchmill.columns.table import Table
from batchmill.ops.either import offsets_of, row_sums, runs
from batchmill.pipeline.store import Output, Store, table_of
from tests.support import write_part


def random_rows(rng, least=0):
    longest = rng.choice([1, 2, 9])
    return [rng.integers(-99, 99, rng.integers(longest)).tolist() for _ in range(rng.integers(least, 8))]


def ragged(rows):
    return Ragged.from_rows(rows, np.int16)


def listed(column):
    return [column.values[start:stop].tolist() for start, stop in pairwise(column.offsets)]


def test_taking_slicing_joining_and_padding():
    rng = np.random.default_rng(0)
    for _ in range(400):
        pieces = [random_rows(rng, least) for least in rng.permutation([0, 0, 1])]
        rows, column = [row for piece in pieces for row in piece], Ragged.join(list(map(ragged, pieces)))
        assert listed(column) == rows
        start, stop = sorted(rng.integers(len(rows) + 1, size=2))
        picks = rng.integers(len(rows), size=rng.integers(9))
        for own, wanted in (
            (column.between(start, stop), rows[start:stop]),
            (column.take(picks), [rows[n] for n in picks]),
        ):
            assert listed(own) == wanted
            assert listed(Ragged.join([own, column, own])) == wanted + rows + wanted
            width = max(map(len, wanted), default=0)
            assert Padded.of(own).values.tolist() == [row + [0] * (width - len(row)) for row in wanted]


@pytest.mark.parametrize("shortcuts", [True, False])
def test_the_tensor_operations(torch_only, shortcuts):
    def tensor(values):
        return torch.tensor(values, dtype=torch.int64, device="cpu")

    rng = np.random.default_rng(0)
    if not shortcuts:
        torch_only()
    for _ in range(200):
        rows = random_rows(rng)
        values, lengths = tensor([value for row in rows for value in row]), tensor(list(map(len, rows)))
        assert offsets_of(lengths).tolist() == [0, *accumulate(map(len, rows))]
        assert row_sums(values, lengths).tolist() == list(map(sum, rows))
        order = rng.permutation(len(rows)).tolist()
        indices = runs(offsets_of(lengths)[tensor(order)], lengths[tensor(order)], len(values))
        assert values[indices].tolist() == [value for row in order for value in rows[row]]


@pytest.mark.parametrize("seed", range(20))
def test_any_rows_of_any_parts_come_back_as_written(tmp_path, seed):
    rng, parts, rows = np.random.default_rng(seed), [], []
    for number in range(rng.integers(1, 6)):
        low, high = rng.choice([0, -5]), rng.choice([9, 300, 70_000, 2**32, 2**40])  # each part narrows differently
        count = rng.integers(0 if number else 1, 6)
        dense = rng.integers(low, high, (count, 2))
        ragged = [rng.integers(low, high, rng.integers(4)) for _ in range(count)]
        texts = ["é\0猫"[: rng.integers(4)] for _ in range(count)]
        columns = {"dense": dense, "ragged": Ragged.from_rows(ragged, np.int64), "text": texts}
        parts.append(write_part(tmp_path / str(number), columns))
        rows += zip(dense.tolist(), [row.tolist() for row in ragged], texts, strict=True)
    for size in (0, 1, 30):
        wanted = rng.integers(len(rows), size=size)
        got = Table(parts).take(wanted)
        runs = [run.tolist() for run in np.split(got["ragged"].values, got["ragged"].offsets[1:-1])][:size]
        assert list(zip(got["dense"].tolist(), runs, got["text"], strict=True)) == [rows[row] for row in wanted]


@pytest.mark.parametrize("lengths", [[0], [0, 1, 2, 9], [1] * 200 + [900]], ids=["empty", "short", "an outlier"])
def test_padded_batches_equal_the_rows_across_parts_of_any_size_and_type(tmp_path, lengths):
    rng, out, rows = np.random.default_rng(0), Output(Store(tmp_path), "cpu"), []
    for part, (count, low, high) in enumerate([(1, 1, 9), (300, -100, 9), (2, 1, 70_000), (90, 1, 300)]):
        own = [rng.integers(low, high, rng.choice(lengths)) for _ in range(count)]
        out.part(str(part), {"x": Ragged.from_rows(own, np.int64), "row": np.arange(count) + len(rows)})
        rows += own
    table, order = table_of(list(out.blobs.values())), rng.permutation(len(rows))
    batches = list(in_batches(table.take(order, padded=True), len(order), 7, padded=True))
    assert np.concatenate([batch["row"] for batch in batches]).tolist() == order.tolist()
    for batch in batches:
        wanted = [rows[row].tolist() for row in batch["row"]]
        width = max(map(len, wanted))
        assert batch["x"].values.tolist() == [row + [0] * (width - len(row)) for row in wanted]
        assert batch["x"].lengths.tolist() == list(map(len, wanted))


@pytest.mark.parametrize("seed", range(10))
def test_views_and_extents_across_parts(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pieces = [random_rows(rng, least) for least in rng.permutation([0] * 5 + [1])]
    table = Table([write_part(tmp_path / str(number), {"x": ragged(piece)}) for number, piece in enumerate(pieces)])
    rows = [row for piece in pieces for row in piece]
    picks, values = rng.integers(len(rows), size=20), [value for row in rows for value in row]
    wanted = [rows[pick] for pick in picks]
    assert [view.tolist() for view in table.views("x", picks)] == wanted
    assert [values[start : start + length] for start, length in zip(*table.extents("x", picks), strict=True)] == wanted
