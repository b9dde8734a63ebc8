"""Columns that go into the batch as they are."""

import math

import pandas
import pytest
import torch

from tests.image_text import data as photos
from tests.support import epoch
from tests.tables.arrow_files import parquet_of
from tests.text.data import TINY_BERT, build, jsonl, notes, refusal, tensors, tsv, whole

ROWS = {"text": ["a b", "c", "d e f"], "label": ["x", "y", "x"], "id": ["q1", "q2", "q3"], "weight": [0.5, 1.0, 2.0]}


def carried(root, *cells):
    cache = build(root, [("text", "label", "c"), *(("a", "x", cell) for cell in cells)], carry=["c"])
    return tensors(cache)["c"], notes(cache)


def test_any_format_carries_the_same(tmp_path):
    frame = pandas.DataFrame(ROWS | {"n": [1.0, 300.0, 2.0]})
    saved = {
        "train.csv": frame.to_csv(),
        "train.json": frame.to_json(orient="records"),
        "train.parquet": parquet_of(frame),
    }
    caches = [build(tmp_path / name, {name: content}, carry=["id", "weight", "n"]) for name, content in saved.items()]
    assert len({cache.digest for cache in caches}) == 1
    batch = caches[0].batch("train", [2, 1])
    assert (batch["id"], batch["weight"].tolist(), batch["n"].tolist()) == (["q3", "q2"], [2, 1], [2, 300])
    assert (batch["weight"].dtype, batch["n"].dtype) == (torch.float32, torch.int64)
    assert epoch(caches[0], device_budget=1 << 20) == epoch(caches[0])


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([2**62 + 1, -3], torch.int64),
        ([1_700_000_001.5, 2], torch.float64),
        ([2**63, 1], None),
        (["007", "12"], None),
        ([2**60, ""], None),
        (["1,5", "2"], None),
    ],
)
def test_no_value_is_changed_by_its_type(tmp_path, cells, dtype):
    values, _ = carried(tmp_path, *cells)
    if dtype:
        assert (values.dtype, values.tolist()) == (dtype, cells)
    else:
        assert values == list(map(str, cells))


def test_gaps_and_stray_texts_are_noted(tmp_path):
    values, said = carried(tmp_path / "gap", 1, "", 3)
    assert math.isnan(values[1]) and "with NaN for 1 empty cell" in said
    assert "`c` is carried as text, as it has no plain number in 1 row" in carried(tmp_path / "text", 1, "n/a", 3)[1]
    assert "as its numbers have commas" in carried(tmp_path / "commas", "0,5", "1,5")[1]


def test_cells_stay_with_their_samples_past_bad_rows_and_in_windows(tmp_path):
    rows = [{"text": ["a"] * length, "label": ["O"] * length, "meta": {"n": length}} for length in (2, 9, 3)]
    rows.insert(1, {"text": ["a"], "label": None, "meta": {"n": 0}})
    keys = {"task": "tagging", "tokenizer": TINY_BERT, "stride": 0, "max_length": 7, "max_bad_rows": 0.5}
    assert whole(build(tmp_path, {"train.jsonl": jsonl(*rows)}, carry=["meta.n"], **keys))["meta.n"] == [2, 9, 9, 3]


def test_masked_text_carries_too(tmp_path):
    cache = build(tmp_path, {"train.parquet": parquet_of(ROWS)}, task="lm", tokenizer=TINY_BERT, carry=["id"])
    assert whole(cache, augment=True)["id"] == ROWS["id"]


def test_a_split_may_lack_a_column_but_not_all_splits(tmp_path):
    files = {"train.parquet": parquet_of(ROWS), "dev.tsv": tsv(("text", "label"), ("a", "x"))}
    cache = build(tmp_path, files, carry=["weight"])
    assert "weight" not in whole(cache, "dev") and "split `dev` does not carry `weight`" in notes(cache)
    assert "has no column `wieght`" in refusal(tmp_path, files, carry=["wieght"])
    assert "Add it, or take it out" in refusal(
        tmp_path, files, carry=["weight"], splits={"train": {"files": list(files)}}
    )
    assert "a key of the batch already" in refusal(tmp_path, files, carry=["label"])
    assert "does not go with `pack`" in refusal(
        tmp_path, files, carry=["id"], task="lm", tokenizer=TINY_BERT, pack=True
    )


@pytest.mark.parametrize(("task", "column"), [("retrieval", "text"), ("classification", "label")])
def test_photos_carry(tmp_path, task, column):
    rows = [{"image": f"{n}.jpg", column: "red", "qid": 10 + n, "by": f"u{n}"} for n in range(3)]
    files = {"0.jpg": photos.photo(0), "2.jpg": photos.photo(2), "t.jsonl": jsonl(*rows)}
    cache = photos.build(
        tmp_path, files, task, {"train": {"annotations": "t.jsonl"}}, carry=["qid", "by"], max_bad_rows=0.5
    )
    batch = whole(cache)
    assert (batch["qid"], batch["by"]) == ([10, 12], ["u0", "u2"])
