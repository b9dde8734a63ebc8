"""Keeping rows by the values of their columns."""

import pytest

from tests.tables.arrow_files import class_label, parquet_of, with_features
from tests.text.data import build, jsonl, notes, refusal, tsv


def kept(root, cells, rule, **keys):
    cache = build(root, [("text", "label", "C"), *(("a", "x", cell) for cell in cells)], keep={"c": rule}, **keys)
    rows = cache.source_rows("train").tolist()
    assert sorted([*rows, *(cache.dropped["line"] - 2), *(cache.rejects["line"] - 2)]) == list(range(len(cells)))
    return [cells[row] for row in rows]


@pytest.mark.parametrize(
    ("rule", "cells", "expected"),
    [
        ("en", ["en", " en ", "de", ""], ["en", " en "]),
        (["en", "de"], ["en", "fr", "de"], ["en", "de"]),
        (1, ["1", "1.0", "01", "2", "one"], ["1", "1.0", "01"]),
        ("1", ["1", "1.0"], ["1"]),
        (2**60 + 1, [str(2**60), str(2**60 + 1)], [str(2**60 + 1)]),
        (True, ["TRUE", "true", "False"], ["TRUE", "true"]),
        ({"min": 0.5}, ["0.5", "0.49", "1e3", "", "NaN", "-1"], ["0.5", "1e3"]),
        ({"min": -1, "max": 0}, ["-1", "0", "0.1"], ["-1", "0"]),
    ],
)
def test_what_passes(tmp_path, rule, cells, expected):
    assert kept(tmp_path, cells, rule) == expected


def test_a_number_that_cannot_be_read_is_a_bad_row_and_not_dropped(tmp_path):
    assert 'line 2: `c` is "0,7", and `keep` needs a number' in refusal(
        tmp_path, [("text", "label", "c"), ("a", "x", "0,7"), ("b", "x", 1)], keep={"c": {"min": 0.5}}
    )


def test_nested_fields_lists_and_class_names(tmp_path):
    rows = [{"text": "a", "label": 0, "meta": {"tags": tags}} for tags in (["x", "y"], ["z"], [])]
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows)}, keep={"meta": {"tags": "y"}})
    assert cache.dropped["cause"].tolist() == [
        'dropped by `keep`, as `meta.tags` is ["z"]',
        "dropped by `keep`, as `meta.tags` is empty",
    ]
    assert "3 rows read, 1 after keep (2 dropped)" in notes(cache)
    table = with_features({"text": ["a", "b"], "label": [0, 1]}, {"label": class_label("neg", "pos")})
    assert build(tmp_path, {"train.parquet": parquet_of(table)}, keep={"label": "pos"}).source_rows(
        "train"
    ).tolist() == [1]


@pytest.mark.parametrize(
    ("keep", "said"),
    [
        ({"lang": "en"}, "has no column `lang`"),
        ({"label": "none"}, "has no row left after `keep`"),
        ({"label": []}, "should give `label` a value"),
        ({"label": {"min": "a"}}, "only `min` and `max`, as numbers"),
        ({"label": {"min": 1, "maximum": 2}}, "only `min` and `max`"),
        ({"label": {"min": 2, "max": 1}}, "a `min` above its `max`"),
    ],
)
def test_wrong_keys(tmp_path, keep, said):
    assert said in refusal(tmp_path, {"train.tsv": tsv(("text", "label"), ("a", "x"))}, keep=keep)
