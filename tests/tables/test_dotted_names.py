"""Dotted names in JSON Lines and in `cache.encode`."""

import numpy as np
import pytest

from batchmill import InputError
from batchmill.tabular.asked import Asked
from tests.text.data import bad_lines, build, jsonl, refusal, spelled, whole

RECORD = {
    "Data": {"text": "inner", "a.b": 1.0, "gone": None},
    "data.title": "flat",
    "answers": {"text": ["x", "y"], "start": np.array([4, 7]), "none": []},
    "tokens": ({"tag": "O"}, {"tag": "LOC"}),
}
CELLS = {
    "data.text": "inner",
    "data.a.b": "1",
    "data.gone.deeper": None,
    "data.title": "flat",
    "answers.text.1": "y",
    "answers.start.0": "4",
    "answers.none.0": None,
    "tokens.tag": ["O", "LOC"],
    "tokens.1.tag": "LOC",
}
KEYS = {"inputs": {"text": "data.text"}, "target": "votes.0.choice"}


def nested(text, label):
    return {"data": {"text": text}, "votes": [{"choice": label}]}


def test_what_a_name_reaches():
    assert Asked([*CELLS, "data.other", "data.text.0", "tokens.word"]).cells_of(RECORD) == CELLS
    assert Asked(["a.b"]).cells_of({"a": {"b": "nested"}, "A.b": "flat"}) == {"a.b": "flat"}


def test_a_build_and_encode_agree(tmp_path):
    rows = [nested("good \ud83d", "pos"), nested("bad film", "neg"), {"data": None, "votes": []}]
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows)}, fix_unicode=True, max_bad_rows=0.5, **KEYS)
    assert (spelled(cache), bad_lines(cache)) == (["^ good \ufffd $", "^ bad film $"], [3])
    encoded = cache.encode(rows[:2])
    assert encoded["text.word"].tolist() == whole(cache)["text.word"]
    assert encoded["votes.0.choice"].tolist() == [1, 0]
    with pytest.raises(InputError, match=r'no column `data\.text`; it has "data\.body"'):
        cache.encode([{"data": {"body": "a"}}])


def test_a_wrong_name_is_shown_the_nested_ones(tmp_path):
    said = refusal(tmp_path, {"train.jsonl": jsonl(nested("a", "b"))}, inputs={"text": "data.txt"})
    assert 'no column `data.txt`; it has "data.text", "votes"' in said
