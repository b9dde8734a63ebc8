"""JSON arrays, SQuAD and COCO."""

import json
import lzma

import pytest

from batchmill import InputError
from batchmill.sources import json_stream
from tests.tables.stored import stored_rows
from tests.text.data import build, jsonl

ROWS = [{"text": 'a "]}\\ é😀', "label": 1.5e-3}, {"text": "b", "label": True}]
CELLS = [['a "]}\\ é😀', "0.0015"], ["b", "true"]]
ARRAY = json.dumps(ROWS)
READ = {
    "an array": (ARRAY, {}),
    "indented on Windows": ("\ufeff" + json.dumps(ROWS, indent=2, ensure_ascii=False).replace("\n", "\r\n"), {}),
    "an item a line": (ARRAY.replace("}, {", "},\n{"), {}),
    "lines": (jsonl(*ROWS), {}),
    "two arrays": (jsonl(ROWS[:1], ROWS[1:]), {}),
    "from jq": ("\n".join(json.dumps(row, indent=2) for row in ROWS), {}),
    "utf-16 below a title": (f"Films\n{ARRAY}".encode("utf-16"), {"encoding": "utf-16", "skip_rows": 1}),
    "records": (json.dumps({"n": -1.25e30, "old": {"data": [1]}, "data": ROWS, "z": [[]]}), {"records": "data"}),
    "nested records": (json.dumps({"a": {"b": ROWS}}, indent=1), {"records": "a.b"}),
    "pages": (jsonl({"data": ROWS[:1]}, {"data": ROWS[1:]}), {"records": "data"}),
}


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize(("content", "keys"), READ.values(), ids=READ)
def test_every_layout_gives_the_same_rows(tmp_path, monkeypatch, content, keys, block):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", block)
    assert stored_rows(tmp_path, "a.json", content, ["text", "label"], **keys) == dict(enumerate(CELLS, 1))


@pytest.mark.parametrize("first", ["[1, 2]", "[export]", '{"text": ', '{"text": "a",'])
def test_a_bad_first_line_spoils_only_itself(tmp_path, first):
    rows = stored_rows(tmp_path, "a.jsonl", f"{first}\n{jsonl(*ROWS)}", ["text", "label"])
    assert isinstance(rows.pop(1), str)
    assert list(rows.values()) == CELLS


REFUSED = {
    "line 2, column 10: invalid JSON": ('[{"text": "a"},\n{"text": nope}]' + " " * 99, {}),
    "it breaks off": (ARRAY[:-1], {}),
    "other text after its end": (ARRAY + "]", {}),
    "Set `encoding`": ('[{"text": "é"}]'.encode("cp1252"), {}),
    "nested too deeply": ("[" * 100_000, {}),
    "thousands of digits": ("[" + "1" * 5000 + "]", {}),
    'set `records = "rows"`': (json.dumps({"v": [1], "rows": ROWS}, indent=1), {}),
    'no array `data`; it has "rows"': (json.dumps({"rows": ROWS}), {"records": "data"}),
    "not an object, so it has no array": (ARRAY, {"records": "data"}),
    "a second array": ('{"data": [], "data": []}', {"records": "data"}),
    "article 1: has no array `paragraphs`": (json.dumps({"data": ROWS}), {"format": "squad"}),
    "no array `annotations`": ('{"images": []}', {"format": "coco"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_of_the_whole_file(tmp_path, monkeypatch, message):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 5)
    content, keys = REFUSED[message]
    with pytest.raises(InputError, match=message):
        stored_rows(tmp_path, "a.json", content, ["text"], **keys)


def test_a_long_record_is_refused(tmp_path):
    with pytest.raises(InputError, match="column 2: this value is longer than the limit of 64 MiB"):
        stored_rows(tmp_path, "a.json", b'["' + b"a" * (100 << 20), ["text"])


def test_an_array_gives_the_cache_of_its_lines_and_names_records(tmp_path):
    packed = lzma.compress(json.dumps([ROWS[0], None, ROWS[1]]).encode())
    cache = build(tmp_path, {"train.json.xz": packed}, max_bad_rows=0.5)
    assert cache.trace("train", 1)[0]["record"] == 3
    assert len(cache.rejects) == 1
    whole = build(tmp_path, {"train.json": ARRAY})
    assert whole.digest == build(tmp_path, {"train.ndjson": jsonl(*ROWS)}).digest


def test_squad(tmp_path):
    answers = [{"text": "Oslo", "answer_start": 8}, {"text": "in Oslo", "answer_start": 5}]
    questions = [
        {"id": "a", "question": "Where?", "answers": answers},
        {"id": "b", "question": "Who?", "answers": [], "is_impossible": True, "plausible_answers": answers},
        {"id": "c", "question": "Why?", "answers": ["Oslo"]},
    ]
    article = {"paragraphs": [{"qas": questions, "context": "Rain in Oslo"}], "title": "Rain"}
    wanted = ["id", "title", "context", "question", "answer_start", "answer_text", "answers"]
    rows = stored_rows(tmp_path, "a.json", json.dumps({"data": [article] * 2}), wanted, format="squad")
    assert rows[1] == rows[4] == ["a", "Rain", "Rain in Oslo", "Where?", "8", "Oslo", ["Oslo", "in Oslo"]]
    assert rows[2][3:] == ["Who?", None, None, []]
    assert "`answers` should be" in rows[3]


def test_coco(tmp_path):
    images = [{"id": number, "file_name": name} for number, name in [(1, "a"), ("2", "b"), (3, "c"), (3, "d")]]
    captions = [{"image_id": number, "caption": "a cat"} for number in (2.0, 1, 3, 4)]
    content = json.dumps({"annotations": captions, "images": images})
    rows = stored_rows(tmp_path, "a.json", content, ["file_name", "caption", "image_id"], format="coco")
    assert [rows[1], rows[2]] == [["b", "a cat", "2"], ["a", "a cat", "1"]]
    assert "several files" in rows[3]
    assert "no `file_name`" in rows[4]
