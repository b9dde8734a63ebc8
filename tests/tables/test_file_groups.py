"""Many small files share shards, and give all that they would give with a shard each."""

import gzip
import json
import shutil
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

import batchmill
from tests.support import build
from tests.tables.arrow_files import class_label, parquet_of, with_features

FILES = 42
SCRIPT = """
def tidy(row):
    if "twice" in row["text"]:
        return [row, {**row, "text": "again " + row["text"]}]
    return None if "gone" in row["text"] else row
"""


def rows_of(number):
    texts = [f"file {number} row {row}" for row in range(3)] + ["the same", f"twice {number}", f"gone {number}"]
    return [{"text": text, "label": ["neg", "pos"][(number + row) % 2]} for row, text in enumerate(texts)]


def lines_of(rows, form):
    return "".join(form.format(**row) + "\n" for row in rows)


def write_parquet(path, rows, names):
    table = pyarrow.Table.from_pylist([row | {"label": names.index(row["label"])} for row in rows])
    path.write_bytes(parquet_of(with_features(table, {"label": class_label(*names)})))


def write_mixed(folder):
    """In seven forms, with bad rows, titles and a file without rows."""
    for number in range(FILES):
        rows, stem = rows_of(number), folder / f"in/{number // 10}/{number:02}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        match number % 7:
            case 0:
                stem.with_suffix(".csv").write_text("text,label\n" + lines_of(rows, "{text},{label}") + "a,b,c\n,\n")
            case 1:
                stem.with_suffix(".csv").write_text("A title\n\nlabel;text\n" + lines_of(rows, "{label};{text}"))
            case 2:
                content = "".join(json.dumps(row) + "\n" for row in rows) + "{\n"
                stem.with_suffix(".jsonl.gz").write_bytes(gzip.compress(content.encode()))
            case 3:
                write_parquet(stem.with_suffix(".parquet"), rows, [["neg", "pos"], ["pos", "neg"]][number % 2])
            case 4:
                stem.with_suffix(".tsv").write_text("text\tlabel\n" + lines_of(rows, '"{text} ""a"""\t{label}'))
            case 5:
                stem.with_suffix(".json").write_text(json.dumps(rows, indent=1))
            case 6:
                stem.with_suffix(".csv").write_text("text,label\n")


def write_recipe(folder, *keys, files="in/**/*.*", more=""):
    (folder / "clean.py").write_text(SCRIPT)
    lines = [
        'name = "rows"',
        'kind = "text"',
        "max_bad_rows = 0.5",
        *keys,
        "[splits.train]",
        f'files = "{files}"',
        more,
    ]
    (folder / "recipe.toml").write_text("\n".join(lines))
    return folder / "recipe.toml"


def write_plain(folder, count=FILES):
    (folder / "in").mkdir(parents=True)
    for number in range(count):
        (folder / f"in/{number:03}.csv").write_text("text,label\n" + lines_of(rows_of(number), "{text},{label}"))


def shards(summary, field="built"):
    return {stage.name: getattr(stage, field) for stage in summary.stages}


def all_told(summary):
    cache = batchmill.open(summary.path, verify=True)
    traces = {
        split: [cache.trace(split, position) for position in range(count)] for split, count in summary.samples.items()
    }
    rows = {split: cache.source_rows(split).tolist() for split in summary.samples}
    return summary.digest, summary.notes, traces, rows, repr(cache.rejects), repr(cache.dropped)


def compare_with_a_shard_each(recipe, monkeypatch):
    grouped = build(recipe, recipe.parent / "grouped")
    monkeypatch.setattr("batchmill.tabular.file_groups.MANY_FILES", 10**6)
    apart = build(recipe, recipe.parent / "apart")
    assert shards(grouped)["index train"] < shards(apart)["index train"] / 4
    assert all_told(grouped) == all_told(apart)
    return grouped


HELD_OUT = '[splits.dev]\nfrom = "train"\nfraction = 0.3'
CLEANING = ['transform = "clean.py:tidy"', 'dedup = "exact"']


@pytest.mark.parametrize(("keys", "more"), [([], ""), ([], HELD_OUT), (CLEANING, ""), (CLEANING, HELD_OUT)])
@pytest.mark.slow
def test_files_of_every_form_give_what_they_give_alone(tmp_path, monkeypatch, keys, more):
    write_mixed(tmp_path)
    summary = compare_with_a_shard_each(write_recipe(tmp_path, *keys, more=more), monkeypatch)
    assert f"{tmp_path}/in/1/15.csv: the header is line 3; passed over 1 line above it" in summary.notes
    assert any(note.startswith(f"{tmp_path}/in/1/11.tsv, line 2: ") for note in summary.notes)


@pytest.mark.parametrize("keys", [[], ['keep = { label = "pos" }'], CLEANING[:1]])
def test_printed_lists_are_decided_for_each_file_after_cleaning(tmp_path, monkeypatch, keys):
    write_plain(tmp_path)
    (tmp_path / "in/010.csv").write_text("text,label\n['a' 'b'],pos\ngone one,neg\ngone two,neg\n")
    (tmp_path / "in/020.csv").write_text("text,label\n['c' 'd'],pos\n['gone' 'e'],neg\nplain,pos\n")
    words = batchmill.open(compare_with_a_shard_each(write_recipe(tmp_path, *keys), monkeypatch).path).vocab["word"]
    assert "[" in words


def test_partitions_give_each_file_its_own_value(tmp_path, monkeypatch):
    for number in range(FILES):
        (folder := tmp_path / f"in/label={number}").mkdir(parents=True)
        parquet.write_table(pyarrow.table({"text": ["one text", "another"]}), folder / "part-0.parquet")
    cache = batchmill.open(compare_with_a_shard_each(write_recipe(tmp_path, files="in"), monkeypatch).path)
    assert len(cache.info["labels"]) == FILES
    assert cache.trace("train", 3) == [{"file": f"{tmp_path}/in/label=1/part-0.parquet", "record": 2}]


def test_a_small_file_that_unpacks_to_many_chunks_keeps_its_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 10_000)
    write_plain(tmp_path)
    rows = "Title\ntext,label\n" + "".join(f"{'long ' * 100}{row},pos\n" for row in range(150))
    (tmp_path / "in/020b.csv.gz").write_bytes(gzip.compress(rows.encode()))
    compare_with_a_shard_each(write_recipe(tmp_path, CLEANING[0]), monkeypatch)


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("020.jsonl", '{"text": "no label"}', [], "020.jsonl has no column `label`"),
        ("020.jsonl", '{"text": "no label"}', CLEANING[:1], "020.jsonl has no column `label` after `transform`"),
        ("020.csv", "words,label\none,pos", [], "020.csv has no column `text`"),
        ("020.csv", "text,label\n\none,odd", ['labels = ["neg", "pos"]'], "020.csv, line 3: the label"),
        ("020.jsonl", '\n{"text": 5}', CLEANING[:1], "020.jsonl, line 2: the transform `tidy` failed"),
    ],
)
def test_a_message_names_the_file_that_is_to_blame(tmp_path, name, content, keys, message):
    write_plain(tmp_path)
    (tmp_path / "in" / name).write_text(content)
    with pytest.raises(batchmill.InputError, match=message):
        build(write_recipe(tmp_path, *keys), tmp_path / "out")


def test_an_edit_redoes_one_or_two_shards_of_each_stage_and_the_digest_is_that_of_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 20_000)
    write_plain(tmp_path, 200)
    recipe = write_recipe(tmp_path, CLEANING[0])
    assert 4 < shards(build(recipe, tmp_path / "out"))["tokenize train"] < 20
    for name in ("050.csv", "120b.csv"):
        (tmp_path / "in" / name).write_text("text,label\nnew words,pos\n")
        summary = build(recipe, tmp_path / "out")
        assert max(shards(summary).values()) in (1, 2)
    bodies = [file.read_text().partition("\n")[2] for file in sorted(tmp_path.glob("in/*"))]
    (tmp_path / "all.csv").write_text("text,label\n" + "".join(bodies))
    assert build(write_recipe(tmp_path, CLEANING[0], files="all.csv"), tmp_path / "one").digest == summary.digest


def test_moved_files_are_reused_and_traced_to_their_new_place(tmp_path):
    write_plain(tmp_path / "old")
    build(write_recipe(tmp_path / "old"), tmp_path / "out")
    shutil.move(tmp_path / "old", tmp_path / "new")
    summary = build(tmp_path / "new/recipe.toml", tmp_path / "out")
    assert not any(shards(summary).values())
    assert batchmill.open(summary.path).trace("train", 13) == [{"file": f"{tmp_path}/new/in/002.csv", "line": 3}]


def test_unchanged_files_are_not_read_again_and_each_is_in_the_lineage(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.sources.folders.SETTLE_SECONDS", -1)
    write_plain(tmp_path)
    recipe = write_recipe(tmp_path)
    build(recipe, tmp_path / "out")
    monkeypatch.delattr("batchmill.sources.folders.digest_file")
    summary = build(recipe, tmp_path / "out")
    assert not any(shards(summary).values())
    assert list(map(Path, shards(summary, "reads")["index train"])) == sorted(tmp_path.glob("in/*"))


def test_with_a_reused_vocabulary_a_new_word_writes_only_its_own_part(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.pipeline.part_cuts.LEAST_BYTES", 2000)
    monkeypatch.setattr("batchmill.pipeline.part_cuts.MEAN_BYTES_BEYOND", 1000)
    monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 5000)
    write_plain(tmp_path, 100)
    first = build(write_recipe(tmp_path), tmp_path / "out")
    shutil.copy(first.path / "vocab.json", tmp_path)
    recipe = write_recipe(tmp_path, 'vocab = "vocab.json"')
    build(recipe, tmp_path / "out")
    (tmp_path / "in/999.csv").write_text("text,label\nunheard of,pos\n")
    summary = build(recipe, tmp_path / "out")
    assert shards(summary)["batch train"] <= 2 < shards(summary, "reused")["batch train"]
