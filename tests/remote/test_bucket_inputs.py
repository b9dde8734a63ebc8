"""Inputs from a bucket give the cache that the same files give from a disk."""

import contextvars
import gzip
import json
import pickle
import re
import shutil
import sys
import tarfile
import zipfile

import pyarrow
import pytest
from pyarrow import feather, parquet

import batchmill
from batchmill.registry import find_kind, kind_names
from batchmill.sources.inputs import Inputs
from batchmill.storage import remote_reads
from batchmill.storage.remote_path import copied_folder, matching_names, named_url
from batchmill.storage.remote_view import start_view
from tests import s3
from tests.processes import run
from tests.remote.inputs import CSV, JSONL, ROWS, example_at, reads, text_recipe
from tests.remote.web import SECRET
from tests.support import write_files


@pytest.mark.parametrize("kind", kind_names())
@pytest.mark.slow
def test_each_example(bucket, build_afresh, tmp_path, kind):
    example = find_kind(kind).example
    recipe = example_at(bucket.put_folder("in", example), kind, tmp_path)
    cache = build_afresh(recipe)
    assert cache.digest == build_afresh(example, "local").digest
    manifest = (cache.path / "manifest.json").read_text()
    assert all(file["path"].startswith(bucket.url) for file in json.loads(manifest)["lineage"]["inputs"])
    assert not re.search("s3:/[^/]", manifest + str(cache.trace("train", 0)))
    assert all(origin["file"].startswith(bucket.url) for origin in cache.trace("train", 0))
    bucket.proxy.reset()
    assert build_afresh(recipe).digest == cache.digest
    assert reads(bucket.proxy) == []


def write_tables(folder):
    table = pyarrow.Table.from_pylist(ROWS)
    folder.mkdir()
    (folder / "a b+ü.csv").write_bytes(CSV)
    (folder / "a.csv.gz").write_bytes(gzip.compress(CSV))
    (folder / "a.jsonl").write_bytes(JSONL)
    (folder / "a.json").write_text(json.dumps(ROWS))
    parquet.write_table(table, folder / "a.parquet", row_group_size=7)
    feather.write_feather(table, folder / "a.arrow")
    parquet.write_to_dataset(table, folder / "parted", ["label"], basename_template="{i}.parquet")
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("a.csv", CSV)
    for number, row in enumerate(ROWS):
        write_files(folder / "many", {f"{number:02}.jsonl": json.dumps(row)})
        write_files(folder / "texts", {f"{row['label']}/{number}.txt": row["text"]})
    with tarfile.open(folder / "a.tar", "w") as archive:
        archive.add(folder / "texts", "texts")
    return folder


def test_each_format_and_layout(bucket, build_afresh, tmp_path):
    folder = write_tables(tmp_path / "in")
    url = bucket.put_folder("in", folder)
    names = ["a b+ü.csv", "a.csv.gz", "a.jsonl", "a.json", "a.parquet", "a.arrow", "a.zip"]
    cases = [(name, {}) for name in [*names, "parted", "parted/*/*.parquet", "parted/**", "many/*.jsonl"]]
    cases += [(name, {"format": "files", "target": "folder"}) for name in ("texts", "texts/**/*.txt")]
    cases += [("a.tar", {"inputs": {"text": "txt"}, "target": "__key__"})]
    for name, keys in cases:
        cache, local = build_afresh(f"{url}/{name}", **keys), build_afresh(f"{folder}/{name}", "local", **keys)
        assert cache.digest == local.digest, name
        assert str(cache.trace("train", 39)) == str(local.trace("train", 39)).replace(str(folder), url)
        bucket.proxy.reset()
        build_afresh(f"{url}/{name}", **keys)
        assert reads(bucket.proxy) == [], name
        assert len(bucket.proxy.seen) <= 4, name
    mixed = build_afresh([f"{url}/many/[01]*.jsonl", f"{folder}/many/[23]*.jsonl"])
    assert mixed.digest == build_afresh(f"{url}/many/*.jsonl").digest


def test_only_an_edited_object_is_read_again(bucket, build_afresh):
    for number, row in enumerate(ROWS):
        bucket.put(f"{number:02}.jsonl", json.dumps(row).encode())
    before = build_afresh(f"{bucket.url}/*.jsonl").digest
    assert len(reads(bucket.proxy)) == len(ROWS)
    bucket.put("07.jsonl", json.dumps(ROWS[7]).replace("fine", "poor").encode())
    assert build_afresh(f"{bucket.url}/*.jsonl").digest != before


def test_class_folders_of_photos(bucket, build_afresh, tmp_path):
    for photo in (find_kind("image_text").example / "photos").iterdir():
        (tmp_path / "in" / photo.stem.partition("-")[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "in" / photo.stem.partition("-")[0])
    url = bucket.put_folder("in", tmp_path / "in")

    def recipe(images):
        splits = {"train": {"images": str(images)}}
        return {"kind": "image_text", "name": "photos", "task": "classification", "input_size": 8, "splits": splits}

    assert build_afresh(recipe(url)).digest == build_afresh(recipe(tmp_path / "in"), "local").digest
    assert len(reads(bucket.proxy)) == 12
    bucket.proxy.reset()
    build_afresh(recipe(url))
    assert reads(bucket.proxy) == []
    assert len(bucket.proxy.seen) <= 3


def test_word_vectors(bucket, build_afresh, tmp_path):
    (tmp_path / "vectors.txt").write_text("film 0.5 1\nfine 2 3\n")
    files, vectors = bucket.put("a.csv", CSV), bucket.put("vectors.txt", (tmp_path / "vectors.txt").read_bytes())
    assert (
        build_afresh(files, embeddings=vectors).digest
        == build_afresh(files, "local", embeddings=tmp_path / "vectors.txt").digest
    )
    bucket.proxy.reset()
    build_afresh(files, embeddings=vectors)
    assert reads(bucket.proxy) == []


@pytest.mark.parametrize("pattern", ["*", "**", "**/*.txt", "*/b?.txt", ".*", "d/**/[ab]*", "d/e", "x/*"])
def test_patterns_match_as_on_a_disk(bucket, tmp_path, pattern):
    write_files(tmp_path, dict.fromkeys(["a.txt", ".h.txt", "d/b1.txt", "d/e/a.csv", "d/.g/c.txt"], "x"))
    start_view()
    top = named_url(bucket.put_folder("in", tmp_path))
    assert sorted(matching_names(pattern, top)) == sorted(matching_names(pattern, tmp_path))


def test_a_worker_reads_only_its_range(bucket, tmp_path, monkeypatch):
    content = b"".join(b"%d %s\n" % (number, b"x" * 1000) for number in range(6000))
    start_view()
    span = Inputs(tmp_path).spans(named_url(bucket.put("a.txt", content)), 1 << 19)[3]
    monkeypatch.setattr(remote_reads, "_held", remote_reads._HeldBlocks())
    sent = pickle.loads(pickle.dumps(span))
    bucket.proxy.reset()
    assert contextvars.Context().run(sent.read) == content[span.start : span.start + span.size]
    assert len(bucket.proxy.seen) == 1
    assert bucket.proxy.seen[0].sent <= span.size + 2 * remote_reads.BLOCK_BYTES


def test_a_models_files_are_fetched_once(bucket):
    start_view()
    paths = [named_url(bucket.put(name, name.encode())) for name in ("config.json", "model.safetensors")]
    assert copied_folder(paths) == copied_folder(paths)
    assert (copied_folder(paths) / "config.json").read_text() == "config.json"
    assert len(reads(bucket.proxy)) == 2


@pytest.mark.parametrize("files", ["a.csv", "*.csv"])
@pytest.mark.parametrize("request_number", [2, 3])
def test_an_object_that_changes(bucket, build_afresh, files, request_number):
    """Before its bytes are read, and after. The first content then comes back, and must not be mistaken."""
    bucket.put("a.csv", CSV)
    expected = build_afresh(f"{bucket.url}/{files}", "other").digest
    bucket.proxy.reset()

    def overwrite(_):
        if len(bucket.proxy.seen) == request_number:
            bucket.put("a.csv", CSV.replace(b"fine", b"poor"))

    bucket.proxy.fault = overwrite
    with pytest.raises(batchmill.InputError, match=f"{bucket.url}/a.csv changed during the build"):
        build_afresh(f"{bucket.url}/{files}")
    bucket.put("a.csv", CSV)
    assert build_afresh(f"{bucket.url}/{files}").digest == expected


@pytest.mark.parametrize("fault", ["503", "cut"])
def test_passing_faults(bucket, build_afresh, fault):
    url = bucket.put("a.csv.gz", gzip.compress(CSV))
    expected = build_afresh(url, "other").digest
    bucket.proxy.fault = lambda _: fault if len(bucket.proxy.seen) % 3 else None
    assert build_afresh(url).digest == build_afresh(f"{bucket.url}/*.gz", "third").digest == expected


def test_lasting_faults(bucket, build_afresh):
    for files, words in [
        (f"{bucket.url}/a.csv", f"{bucket.url}/a.csv, which does not exist"),
        (f"{bucket.url}/*.csv", "which no file matches"),
        ("s3://no-such-bucket/a.csv", "s3://no-such-bucket/a.csv"),
        ("s3://no-such-bucket/in/*.csv", "s3://no-such-bucket/in"),
        (f"s3://key:{SECRET}@data/a.csv", "s3://data/a.csv has credentials in its URL"),
    ]:
        bucket.proxy.reset()
        with pytest.raises(batchmill.InputError, match=re.escape(words)):
            build_afresh(files)
        assert len(bucket.proxy.seen) <= 6


def test_bad_rows_plan_and_init_name_the_url(bucket, build_afresh, cli, tmp_path):
    url = bucket.put("in/train.csv", CSV + b"no label,\n")
    bucket.put("in/test.csv", CSV)
    with pytest.raises(batchmill.InputError, match=f"{url}, line 42"):
        build_afresh(url)
    cli(f"init {bucket.url}/in")
    assert f'files = "{url}"' in (tmp_path / "in.toml").read_text()
    cli("build --in-process in.toml")
    bucket.put("in/train.csv", CSV)
    assert f"{url} has changed" in cli("plan in.toml")


def test_init_of_photos_and_texts(bucket, cli, tmp_path):
    bucket.put_folder("texts", write_tables(tmp_path / "in") / "texts")
    example = find_kind("image_text").example
    bucket.put("shapes/captions.csv", (example / "captions.csv").read_bytes())
    bucket.put_folder("shapes/photos", example / "photos")
    cli(f"init {bucket.url}/texts")
    cli(f"init {bucket.url}/shapes")
    assert f'files = "{bucket.url}/texts/**/*.txt"' in (tmp_path / "texts.toml").read_text()
    assert f'images = "{bucket.url}/shapes/photos"' in (tmp_path / "shapes.toml").read_text()


@pytest.mark.skipif(not s3.HAS_SEAWEED, reason="moto takes any key")
def test_a_refused_key(bucket, tmp_path):
    code = f"import batchmill; batchmill.build({text_recipe(bucket.put('a.csv', CSV))!r}, {str(tmp_path)!r})"
    said = run([sys.executable, "-c", code], AWS_SECRET_ACCESS_KEY=SECRET).stderr
    assert f"{bucket.url}/a.csv: access was refused" in said
    assert SECRET not in said
    assert len(bucket.proxy.seen) <= 2


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_copies_of_inputs_do_not_outlast_their_worker(bucket, tmp_path, monkeypatch, ending):
    """A killed worker's copies go when the next one starts."""
    code = f"""
import multiprocessing, os, sys
from batchmill.storage.remote_path import kept_on_disk, named_url, on_disk

def work(is_first):
    path = named_url(sys.argv[1])
    with on_disk(path) as copy:
        print(kept_on_disk(path).read_text(), copy.read_text(), flush=True)
        if is_first:
            {ending}

for is_first in (True, False):
    worker = multiprocessing.get_context("fork").Process(target=work, args=[is_first])
    worker.start()
    worker.join()
"""
    url = bucket.put("a.txt", b"hello")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert run([sys.executable, "-c", code, url]).stdout.split() == ["hello"] * 4
    assert list(tmp_path.iterdir()) == []
