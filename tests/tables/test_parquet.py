"""Parquet as Spark, pandas and the Hub save it."""

import gzip
import random

import pyarrow
import pytest
from pyarrow import parquet

import batchmill
from batchmill.sources import row_groups
from batchmill.tabular.readers import parquet as reader
from tests.support import build as summary_of
from tests.support import built_by_step
from tests.tables.arrow_files import FILMS, class_label, digest_of, parquet_of, with_features
from tests.text.data import bad_lines, build, refusal, whole, write

ONE = parquet_of({"text": ["a film"]})
SPARK = {
    "t/label=neg/part-0.snappy.parquet": parquet_of({"text": ["bad film"]}),
    "t/label=neg/.part-0.snappy.parquet.crc": "crc",
    "t/label=pos/part-0.snappy.parquet": parquet_of({"text": ["good film", "fine film"]}),
    "t/label=pos/part-1.snappy.parquet": parquet_of({"text": pyarrow.array([], pyarrow.string())}),
    "t/_SUCCESS": "",
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet.gzip", parquet_of(FILMS, compression="gzip")),
        ("a.parquet.gz", parquet_of(FILMS, compression="gzip")),
        ("b.parquet.gzip", gzip.compress(parquet_of(FILMS))),
        ("b.parquet.gz", gzip.compress(parquet_of(FILMS, row_group_size=1))),
    ],
    ids=range(4),
)
def test_compressed_inside_or_as_a_whole(tmp_path, name, content):
    assert build(tmp_path, {name: content}, splits={"train": name}).digest == digest_of(tmp_path)


@pytest.mark.parametrize("entry", ["t", "t/", "t/**/*.parquet", "t/**", "t/*", ["t/label=neg", "t/label=pos/*"]])
def test_folder_names_are_columns(tmp_path, entry):
    cache = build(tmp_path, SPARK, splits={"train": entry})
    assert cache.digest == digest_of(tmp_path, ["bad film", "good film", "fine film"], ["neg", "pos", "pos"])
    assert cache.trace("train", 2) == [{"file": f"{tmp_path}/data/t/label=pos/part-0.snappy.parquet", "record": 2}]


def test_escapes_and_nulls_in_folder_names(tmp_path):
    table = pyarrow.table({"text": ["a", "b", "c"], "Label": ["é/x=1 +%", None, "007"]})
    parquet.write_to_dataset(table, tmp_path / "data/t", partition_cols=["Label"])
    cache = build(tmp_path, {}, splits={"train": "t"}, max_bad_rows=0.5)
    assert sorted(cache.info["labels"]) == ["007", "é/x=1 +%"]
    assert "__HIVE_DEFAULT_PARTITION__" in cache.rejects["file"][0]


def test_a_real_column_wins(tmp_path):
    cache = build(tmp_path, {"t/label=x/0.parquet": parquet_of(FILMS)}, splits={"train": "t"})
    assert cache.digest == digest_of(tmp_path)


@pytest.mark.parametrize("entry", ["label=y/t", "label=y/t/*.parquet", "0.parquet", "*.parquet"])
def test_folders_above_the_entry_do_not_count(tmp_path, entry):
    recipe = write(tmp_path / "label=x", {"label=y/t/0.parquet": ONE, "0.parquet": ONE}, splits={"train": entry})
    with pytest.raises(batchmill.InputError, match="no column `label`"):
        batchmill.build(recipe, tmp_path / "out")


def test_the_next_build_sees_what_the_folder_holds_then(tmp_path):
    others = {"t/README.md": "#", "t/_temporary/0/a.parquet": "cut off", "t/.cache/b.parquet": "cut off"}
    assert build(tmp_path, SPARK | others, splits={"train": "t"}).info["labels"] == ["neg", "pos"]
    assert build(tmp_path, {"t/label=odd/0.parquet": ONE}, splits={"train": "t"}).info["labels"][1] == "odd"
    (tmp_path / "data/t/label=odd").rename(tmp_path / "data/t/label=zero")
    (tmp_path / "data/t/label=neg/part-0.snappy.parquet").unlink()
    assert build(tmp_path, {}, splits={"train": "t"}).info["labels"] == ["pos", "zero"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["data/train-00000-of-00001.parquet", "data/extra-00000-of-00001.parquet"], 'splits: "extra", "train"'),
        (["train/0.parquet", "test/0.parquet"], 'splits: "test", "train"'),
        (["0.parquet", "_delta_log/0.json"], "may hold deleted rows"),
        (["_0.parquet"], "it is a folder without"),
        (["label=%FF/0.parquet"], "not UTF-8"),
    ],
)
def test_a_folder_that_is_not_one_table(tmp_path, names, message):
    assert message in refusal(tmp_path, {f"t/{name}": ONE for name in names}, splits={"train": "t"})


def test_row_groups_are_shards_that_outlast_edits(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 20_000)
    rng = random.Random(0)
    rows = [{"text": rng.randbytes(200).hex(), "label": "ab"[number % 2]} for number in range(2100)]

    def index_shards(rows):
        content = parquet_of(pyarrow.Table.from_pylist(rows), row_group_size=100, write_statistics=False)
        recipe = write(tmp_path / "data", {"train.parquet": content}, max_bad_rows=0.1)
        return built_by_step(summary_of(recipe, tmp_path / "out"))["index"]

    rows[1500]["text"] = None
    assert index_shards(rows[100:2000]) == 19
    assert index_shards(rows[100:]) == 1
    assert index_shards(rows) == 1
    rows[777]["label"] = "c"
    assert index_shards(rows) == 1
    cache = batchmill.open(tmp_path / "out/data")
    assert (bad_lines(cache), cache.trace("train", 2000)[0]["record"]) == ([1501], 2002)
    assert whole(cache)["label"][776:779] == [0, 2, 0]


def test_a_file_that_changes_during_the_build(tmp_path, monkeypatch):
    def cut_then_change(inputs, columns, target):
        runs = row_groups.row_groups(inputs, columns, target)
        columns.path.write_bytes(parquet_of(FILMS))
        return runs

    monkeypatch.setattr(reader, "row_groups", cut_then_change)
    assert "changed during the build" in refusal(tmp_path, {"train.parquet": parquet_of(FILMS, row_group_size=1)})


@pytest.mark.parametrize(
    ("feature", "value", "target"),
    [
        ({"feature": class_label("x", "y", "z")}, {"feature": 2}, "meta.feature"),
        ([{"tag": class_label("x", "y", "z")}], [{"tag": 2}], "meta.0.tag"),
        ({"feature": {"tag": class_label("x", "y", "z")}, "_type": "Sequence"}, {"tag": [2]}, "Meta.tag.0"),
    ],
)
def test_a_nested_class_label(tmp_path, feature, value, target):
    table = with_features({"text": ["a"], "meta": [value]}, {"meta": feature})
    cache = build(tmp_path, {"train.parquet": parquet_of(table)}, target=target)
    assert (cache.info["labels"], whole(cache)[target]) == (["x", "y", "z"], [2])


def test_new_class_names_are_seen(tmp_path):
    for names in (["x", "y"], ["y", "x"]):
        table = with_features({"text": ["a"], "label": [0]}, {"label": class_label(*names)})
        assert build(tmp_path, {"train.parquet": parquet_of(table)}).info["labels"] == names


def test_a_missing_field_is_told_with_those_that_there_are(tmp_path):
    files = {"train.parquet": parquet_of({"text": ["a"], "meta": [{"stars": 1}]})}
    assert 'no column `meta.tag`; it has "text", "meta", "meta.stars"' in refusal(tmp_path, files, target="meta.tag")
