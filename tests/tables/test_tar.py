"""WebDataset's tar archives."""

import gzip
import json
import tarfile

import pytest

import batchmill
from tests.tables.arrow_files import LABELS, TEXTS
from tests.tables.stored import stored_rows
from tests.tables.tar_files import tar_of
from tests.text.data import build, jsonl

FILMS = {
    name: content
    for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    for name, content in ((f"{number}.txt", text), (f"{number}.json", json.dumps({"mood": label})))
}


@pytest.mark.parametrize(
    ("name", "pack"), [("train.tar", bytes), ("train.tar.gz", gzip.compress), ("train.tgz", gzip.compress)]
)
def test_the_same_rows_give_the_same_digest(tmp_path, name, pack):
    keys = {"inputs": {"text": "txt"}, "target": "json.mood"}
    cache = build(tmp_path, {name: pack(tar_of(FILMS))}, **keys)
    rows = [{"txt": text, "json": {"mood": label}} for text, label in zip(TEXTS, LABELS, strict=True)]
    other = build(tmp_path / "other", {"train.jsonl": jsonl(*rows)}, **keys)
    assert cache.digest == other.digest
    assert cache.trace("train", 2) == [{"file": str(tmp_path / "data" / name), "record": 3}]


def test_a_column_is_read_under_its_other_name(tmp_path):
    content = tar_of({"1.file_name": "cat.jpg", "1.txt": "a cat"})
    rows = stored_rows(tmp_path, "a.tar", content, ["image", "txt"], other_names={"image": "file_name"})
    assert rows == {1: ["cat.jpg", "a cat"]}


def test_members_of_a_stem_need_not_lie_together(tmp_path):
    members = [
        ("./a/1.txt", "one"),
        ("./b/1.TXT", "\ufefftwo\r\nlines"),
        ("./a/._1.txt", b"\0"),
        ("README", "x"),
        ("./b/1.cls", "7"),
        ("./a/1.cls", "3"),
        ("a/1.txt", "again"),
        ("c.en.txt", "nested"),
    ]
    rows = stored_rows(tmp_path, "t.tar", tar_of(members), ["__key__", "txt", "cls", "en.txt"])
    assert rows == {
        1: ["a/1", "one", "3", None],
        2: ["b/1", "two\nlines", "7", None],
        3: ["a/1", "again", None, None],
        4: ["c", None, None, "nested"],
    }


def test_a_bad_member_spoils_only_its_row_and_only_if_it_is_read(tmp_path):
    members = {
        "1.txt": b"\xff",
        "2.txt": "fine",
        "2.json": "{",
        "3.txt": (tarfile.LNKTYPE, "2.txt"),
        "4.txt": (tarfile.SYMTYPE, "/etc/hostname"),
    }
    rows = stored_rows(tmp_path, "t.tar", tar_of(members), ["txt"])
    assert rows[1] == '"1.txt" is not UTF-8 text' and rows[2] == rows[3] == ["fine"] and "is only a link" in rows[4]
    assert stored_rows(tmp_path, "t.tar", tar_of(members), ["json.x"])[2].startswith('"2.json": invalid JSON')


@pytest.mark.parametrize("damage", ["cut at a member", "cut in a member", "header", "joined", "no tar"])
def test_damage_loses_no_row_silently(tmp_path, damage):
    whole = tar_of(FILMS)
    content = {
        "cut at a member": whole[:2048],
        "cut in a member": whole[: 2048 + 515],
        "header": whole[:2048] + b"?" * 20 + whole[2068:],
        "joined": whole + whole,
        "no tar": b"text,label\n",
    }[damage]
    with pytest.raises(batchmill.InputError, match="is not a whole tar archive"):
        stored_rows(tmp_path, "t.tar", content, ["txt"])


def test_links_cannot_expand_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.sources.expansion.ANY_FILE_BYTES", 1000)
    members = {"0.txt": "x" * 500_000} | {f"{n}.txt": (tarfile.LNKTYPE, "0.txt") for n in range(1, 400)}
    with pytest.raises(batchmill.InputError, match="expands to at least"):
        stored_rows(tmp_path, "t.tar", tar_of(members), ["txt"])
