"""`format`, and keys that cannot take effect."""

import pytest

from tests.tables.stored import stored_rows
from tests.text.data import build, jsonl, notes, refusal

LINES = jsonl({"text": "a", "label": "b"})


@pytest.mark.parametrize(
    ("name", "content", "form", "text"),
    [
        ("a.tsv", 'text;n\n"a;b";1\n', "csv", "a;b"),
        ("a.csv", 'text\tn\n"a,b"\t1\n', "tsv", '"a,b"'),
        ("a.csv", '\n{"text": "a"}\n', "json", "a"),
    ],
)
def test_format_overrides_the_suffix(tmp_path, name, content, form, text):
    assert stored_rows(tmp_path, name, content, ["text"], format=form) == {2: [text]}


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("train.txt", {"format": "jsonl"}, '`format` is "jsonl"; did you mean `json`?'),
        ("train.csv", {"records": "data"}, "has the format csv, and the key is for json"),
        ("train.json", {"delimiter": ";"}, "`delimiter` above the splits cannot take effect"),
        ("train.jsonl", {"format": "json", "quoting": True}, "`quoting` above the splits cannot take effect"),
        ("a.conll", {"splits": {"train": {"files": "a.conll", "quoting": False}}}, "`quoting` of split `train`"),
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, name, keys, message):
    assert message in refusal(tmp_path, {name: LINES}, **keys)


def test_a_key_may_serve_some_files_and_released_recipes_get_a_note(tmp_path):
    assert "take effect" not in notes(
        build(tmp_path, {"train.json": LINES, "dev.csv": "text;label\na;b"}, delimiter=";")
    )
    assert "it is ignored" in notes(build(tmp_path, {"train.jsonl": LINES}, delimiter=";"))
