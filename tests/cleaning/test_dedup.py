"""Dropping duplicates, against plain reference code."""

import random
import re
from functools import partial

import pytest

import batchmill
from batchmill.registry import Kind
from batchmill.tabular.row_kind import Rows, TableRecipe, plan_rows
from tests import support
from tests.image_text import data as photos
from tests.text.data import build, notes, refusal, tsv, write


def table(texts):
    return tsv(("text", "label"), *((text, "x") for text in texts))


def places(cache):
    """For each dropped row, its file and line, and those of the row that stayed."""
    return {
        (row.file.rpartition("/")[2], row.line): (match[1], int(match[2]))
        for row in cache.dropped.itertuples()
        if (match := re.fullmatch(r"a (?:near )?duplicate of .*/(.*), \w+ (\d+)", row.cause))
    }


@pytest.fixture
def tiny_shards(monkeypatch):
    monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 1500)
    monkeypatch.setattr("batchmill.tabular.cleaning.dedup.GROUP_BYTES", 6000)
    monkeypatch.setattr("batchmill.tabular.cleaning.dedup.BUCKET_KEYS", 300)
    monkeypatch.setattr("batchmill.tabular.cleaning.matching.LISTED_IN_A_PART", 20)


def similarity(one, other):
    first, second = (
        {tuple(words[n : n + 5]) for n in range(max(len(words) - 4, 1))} for words in (one.split(), other.split())
    )
    return len(first & second) / len(first | second)


@pytest.mark.parametrize("seed", range(2))
def test_exact_keeps_the_first_across_files_and_the_other_splits_lose_nothing(tmp_path, tiny_shards, seed):
    rng = random.Random(seed)
    texts = {
        name: [f"film {rng.randrange(400)}" for _ in range(size)]
        for name, size in (("dev.tsv", 60), ("a.tsv", 500), ("b.tsv", 400))
    }
    splits = {"train": {"files": ["a.tsv", "b.tsv"]}, "dev": "dev.tsv"}
    cache = build(tmp_path, {name: table(own) for name, own in texts.items()}, splits=splits, dedup="exact")
    first, expected = {}, {}
    for name, own in texts.items():
        for line, text in enumerate(own, 2):
            if first.setdefault(text, (name, line)) != (name, line) and name != "dev.tsv":
                expected[name, line] = first[text]
    assert places(cache) == expected
    assert [len(cache.dataset("train")), len(cache.dataset("dev"))] == [900 - len(expected), 60]
    assert f"900 rows read, {900 - len(expected)} after dedup ({len(expected)} dropped)" in notes(cache)


def planted(seed):
    rng = random.Random(seed)
    texts = [" ".join(f"w{rng.randrange(3000)}" for _ in range(rng.randrange(60, 150))) for _ in range(60)]
    for _ in range(140):  # copies of copies too
        words = rng.choice(texts).split()
        for _ in range(rng.choice([0, 1, 1, 2, 6])):
            words[rng.randrange(len(words))] = f"n{rng.randrange(3000)}"
        texts.append(" ".join(words))
    return texts


@pytest.mark.parametrize("seed", range(2))
def test_near_drops_only_for_a_similar_row_that_stays(tmp_path, tiny_shards, seed):
    texts = planted(seed)
    dropped = {
        line - 2: kept - 2
        for (_, line), (_, kept) in places(build(tmp_path, {"train.tsv": table(texts)}, dedup="near")).items()
    }
    assert all(
        kept < row and kept not in dropped and similarity(texts[row], texts[kept]) >= 0.8
        for row, kept in dropped.items()
    )
    left = [text for row, text in enumerate(texts) if row not in dropped]
    assert len(dropped) > 50 and not [
        1 for n, one in enumerate(left) for other in left[:n] if similarity(one, other) > 0.9
    ]


def test_the_digest_does_not_depend_on_the_shards(tmp_path, request):
    files = {"train.tsv": table(planted(0))}
    whole = build(tmp_path / "a", files, dedup="near").digest
    request.getfixturevalue("tiny_shards")
    assert build(tmp_path / "b", files, dedup="near").digest == whole


def test_near_sees_past_case_and_punctuation_in_any_script(tmp_path):
    chinese = "".join(map(chr, range(0x4E00, 0x4E64)))
    texts = ["Good film!", "good  FILM", "bad film", "!!", "??", chinese, chinese[:-1] + "龍", "किताब", "कातिब"]
    assert [line for _, line in places(build(tmp_path, {"train.tsv": table(texts)}, dedup="near"))] == [3, 8]


def test_questions_about_one_passage_are_no_duplicates(tmp_path):
    passage = " ".join(f"w{n}" for n in range(200))
    rows = [("q", "p", "label"), ("who", passage, 0), ("where", passage, 0), ("where", passage + " more", 0)]
    assert places(build(tmp_path, rows, inputs=["q", "p"], dedup="near")) == {("train.tsv", 4): ("train.tsv", 3)}


def test_it_comes_before_a_split_is_held_out_and_leaves_bad_rows_to_be_reported(tmp_path):
    text = table([f"film {n % 40}" for n in range(80)]) + "no label\nno label\n"
    splits = {"train": "train.tsv", "val": {"from": "train", "fraction": 0.3}}
    cache = build(tmp_path, {"train.tsv": text}, splits=splits, dedup="exact", max_bad_rows=0.2)
    assert sorted(row for split in splits for row in cache.source_rows(split).tolist()) == list(range(40))
    assert (len(cache.dropped), cache.rejects["line"].tolist()) == (40, [82, 83])


def test_a_reused_shard_names_no_stale_line(tmp_path, tiny_shards):
    texts = [f"film {n % 300}" for n in range(600)]
    build(tmp_path, {"train.tsv": table(texts)}, dedup="exact")
    moved = places(build(tmp_path, {"train.tsv": table(["new", *texts])}, dedup="exact"))
    assert moved == {("train.tsv", line + 300): ("train.tsv", line) for line in range(3, 303)}


def test_photos_count_by_their_content_and_captions_by_their_text(tmp_path):
    files = {
        "a/1.jpg": photos.photo(1),
        "a/2.jpg": photos.photo(2),
        "a/copy.jpg": photos.photo(2),
        "b/1.jpg": photos.photo(3),
    }
    files |= {
        "a/t.csv": "image,text\n1.jpg,red\n1.jpg,green\n2.jpg,red\ncopy.jpg,red\n",
        "b/v.csv": "image,text\n1.jpg,red\n",
    }
    splits = {"train": {"annotations": "a/t.csv"}, "val": {"annotations": "b/v.csv"}}
    assert places(photos.build(tmp_path, files, "retrieval", splits, dedup="exact")) == {("t.csv", 5): ("t.csv", 4)}


def test_damage_in_the_store_drops_no_other_row(tmp_path, tiny_shards):
    recipe = write(tmp_path / "data", {"train.tsv": table(planted(1))}, dedup="near")
    digest = support.build(recipe, tmp_path / "out").digest
    for blob in (tmp_path / "out/.store/blobs").glob("*/*"):
        if b"bytes.values" in blob.read_bytes():
            support.flip_bit(blob)
    assert batchmill.build(recipe, tmp_path / "out").digest == digest


def test_it_sees_both_sides_of_another_splits_holdout(tmp_path):
    texts = [f"film {n}" for n in range(30)]
    splits = {"train": "train.tsv", "dev": "dev.tsv", "test": {"from": "dev", "fraction": 0.5}}
    cache = build(
        tmp_path, {"train.tsv": table(["new", *texts]), "dev.tsv": table(texts)}, splits=splits, dedup="exact"
    )
    assert places(cache) == {("train.tsv", line + 1): ("dev.tsv", line) for line in range(2, 32)}


def test_it_needs_a_train_split(tmp_path):
    files = {"train.tsv": table("ab"), "dev.tsv": table("ab")}
    assert "has no row left after `dedup`" in refusal(tmp_path, files, dedup="exact")
    assert "has no such split" in refusal(tmp_path, files, splits={"dev": "dev.tsv"}, dedup="exact")
    assert "only `train` loses" in refusal(
        tmp_path, files, splits={"train": "train.tsv", "dev": {"files": "dev.tsv", "dedup": "near"}}
    )


def as_length(row):
    return {"size": len(row["file"])}


def test_an_outside_kind_compares_all_its_columns_and_not_only_the_file(tmp_path, monkeypatch):
    rows = Rows(partial(as_length), ["file", "start"], {"size": "int64 [B]"}, info={}, file="file")
    kind = Kind(TableRecipe, lambda recipe, inputs: plan_rows(recipe, inputs, rows), lambda request: request.rows)
    monkeypatch.setattr("batchmill.kinds.text.kind.KIND", kind)
    for name in ("a.wav", "copy.wav"):
        (tmp_path / name).write_bytes(b"sound")
    (tmp_path / "clips.csv").write_text("file,start\na.wav,0\na.wav,5\ncopy.wav,0\n")
    (tmp_path / "recipe.toml").write_text('kind = "text"\ndedup = "exact"\nsplits.train.files = "clips.csv"')
    assert batchmill.build(tmp_path / "recipe.toml", tmp_path / "out").dropped["line"].tolist() == [4]
