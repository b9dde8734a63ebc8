"""The format `files`, in which each file is a row."""

import gzip
import shutil

import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from tests import support
from tests.text.data import build, jsonl, notes, refusal, whole, write

REVIEWS = {"r/neg/1.txt": "bad film\n", "r/pos/1.txt": "good\nfilm", "r/pos/2.txt": "fine film"}
KEYS = {"format": "files", "target": "folder"}


@pytest.mark.parametrize("entry", ["r", "r/*/*.txt", "r/*", "r/**", ["r/neg/1.txt", "r/pos"]])
def test_the_same_rows_give_the_same_digest(tmp_path, entry):
    leftovers = {"r/.git/x.txt": "x", "r/pos/.DS_Store": "\0", "r/pos/Thumbs.db": "\0", "r/__MACOSX/pos/1.txt": "\0"}
    cache = build(tmp_path, REVIEWS | leftovers, splits={"train": {"files": entry}}, carry=["path"], **KEYS)
    rows = [{"text": text, "folder": path.split("/")[1], "path": path} for path, text in REVIEWS.items()]
    assert cache.digest == build(tmp_path / "t", {"train.jsonl": jsonl(*rows)}, target="folder", carry=["path"]).digest
    assert cache.trace("train", 2) == [{"file": str(tmp_path / "data/r/pos/2.txt"), "line": 1}]


def test_files_as_people_save_them(tmp_path):
    saved = {"r/a.txt": "\ufeffone\r\ntwo", "r/b.txt.gz": gzip.compress(b"one\ntwo")}
    keys = {"splits": {"predict": {"files": "r", "format": "files"}, "train": "t.tsv"}, "carry": ["text"]}
    assert whole(build(tmp_path, saved | {"t.tsv": "text\tlabel\na\tb"}, **keys), "predict")["text"] == ["one\ntwo"] * 2
    wide = {"w/a/1.txt": "café".encode("utf-16")}
    assert whole(build(tmp_path, wide, splits={"train": "w"}, encoding="utf-16", carry=["text"], **KEYS))["text"] == [
        "café"
    ]


def test_a_bad_file_is_named_in_the_message_and_in_a_copy_of_the_cache(tmp_path):
    files = REVIEWS | {"r/pos/3.txt": b"caf\xe9", "r/pos/4.png": b"\0\1", "r/pos/5.gz": b"no gzip"}
    assert "r/pos/3.txt, line 1: is not utf-8 text; set `encoding`" in refusal(
        tmp_path, files, splits={"train": "r"}, **KEYS
    )
    cache = build(tmp_path, files, splits={"train": "r"}, max_bad_rows=0.5, **KEYS)
    shutil.copytree(cache.path, tmp_path / "copy")
    shutil.rmtree(tmp_path / "out")
    rejects = batchmill.open(tmp_path / "copy").rejects
    assert [file.rpartition("/")[2] for file in rejects["file"]] == ["3.txt", "4.png", "5.gz"]


def test_files_beside_the_class_folders_are_no_class(tmp_path):
    cache = build(tmp_path, REVIEWS | {"r/urls.txt": "x"}, splits={"train": "r"}, **KEYS)
    assert cache.info["labels"] == ["neg", "pos"] and '1 file beside the folders, such as "urls.txt"' in notes(cache)


def test_an_edit_redoes_one_shard_and_the_manifest_lists_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 10_000)
    files = {f"r/{n % 2}/{n}.txt": f"film {n}" for n in range(100)}
    splits = {"train": "r", "val": {"from": "train", "fraction": 0.3}}
    recipe = write(tmp_path / "data", files, splits=splits, carry=["path"], **KEYS)
    first = support.build(recipe, tmp_path / "out")
    (tmp_path / "data/r/1/51.txt").write_text("film 3")
    assert support.built_by_step(first)["index"] > 3
    assert support.built_by_step(support.build(recipe, tmp_path / "out"))["index"] == 1
    cache = batchmill.open(first.path)
    for split in splits:
        paths = whole(cache, split)["path"]
        assert [cache.trace(split, n)[0]["file"] for n in range(len(paths))] == [str(recipe.parent / p) for p in paths]
    assert "51.txt" not in find_manifest(cache.path).model_dump_json()


@pytest.mark.parametrize(("entry", "said"), [("none", "which does not exist"), ("r/*.md", "which no file matches")])
def test_an_entry_without_files(tmp_path, entry, said):
    assert said in refusal(tmp_path, REVIEWS, splits={"train": entry}, **KEYS)
