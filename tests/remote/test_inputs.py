"""Inputs by URL give the cache that the same files give from a disk."""

import contextvars
import gzip
import json
import pickle
import re
import shutil
import sys
import tarfile
import traceback
import zipfile

import pyarrow
import pytest
from pyarrow import feather, parquet

import batchmill
from batchmill.api.building import start_build
from batchmill.pipeline.destination import Destination
from batchmill.registry import find_kind, kind_names
from batchmill.sources.inputs import Inputs
from batchmill.storage import remote_reads
from batchmill.storage.remote_path import copied_folder, matching_names, named_url
from batchmill.storage.remote_view import start_view
from tests import s3
from tests.processes import flow_command, run
from tests.remote.web import SECRET, web_site

ROWS = [{"text": f"film number {number} was fine", "label": "ab"[number % 2]} for number in range(40)]
CSV = ("text,label\n" + "".join(f"{row['text']},{row['label']}\n" for row in ROWS)).encode()
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr("batchmill.storage.remote.RETRY_DELAYS", [0] * 6)
    with web_site() as site:
        yield site


@pytest.fixture
def secure_site(tmp_path):
    with web_site(tmp_path / "certificate.pem") as site:
        yield site


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Each build starts as in a new process, which holds no bytes of an earlier one."""

    def build(recipe, out="out", **keys):
        monkeypatch.setattr(remote_reads, "_held", remote_reads._HeldBlocks())
        monkeypatch.setattr(remote_reads, "_copies", {})
        if isinstance(recipe, str | list):
            recipe = text_recipe(recipe, **keys)
        return batchmill.build(recipe, tmp_path / out, device="cpu")

    return build


def text_recipe(files, **keys):
    return {"kind": "text", "name": "rows", "tokenizer": "words", "splits": {"train": {"files": files}}} | keys


def reads(server):
    return [seen for seen in server.seen if seen.method == "GET" and "list-type" not in seen.path]


def example_at(url, kind, folder):
    """The kind's example recipe, with a URL for each of its files and folders."""
    example = find_kind(kind).example
    text = (example / "recipe.toml").read_text()
    for entry in example.iterdir():
        text = text.replace(f'= "{entry.name}"', f'= "{url}/{entry.name}"')
    (folder / f"{kind}.toml").write_text(text)
    return folder / f"{kind}.toml"


@pytest.mark.parametrize("kind", kind_names())
@pytest.mark.slow
def test_each_example(bucket, build, tmp_path, kind):
    example = find_kind(kind).example
    recipe = example_at(bucket.put_folder("in", example), kind, tmp_path)
    cache = build(recipe)
    assert cache.digest == build(example, "local").digest
    manifest = (cache.path / "manifest.json").read_text()
    assert all(file["path"].startswith(bucket.url) for file in json.loads(manifest)["lineage"]["inputs"])
    assert not re.search("s3:/[^/]", manifest + str(cache.trace("train", 0)))
    assert all(origin["file"].startswith(bucket.url) for origin in cache.trace("train", 0))
    bucket.proxy.reset()
    assert build(recipe).digest == cache.digest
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
        for name, text in [
            (f"many/{number:02}.jsonl", json.dumps(row)),
            (f"texts/{row['label']}/{number}.txt", row["text"]),
        ]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    with tarfile.open(folder / "a.tar", "w") as archive:
        archive.add(folder / "texts", "texts")
    return folder


def test_each_format_and_layout(bucket, build, tmp_path):
    folder = write_tables(tmp_path / "in")
    url = bucket.put_folder("in", folder)
    names = ["a b+ü.csv", "a.csv.gz", "a.jsonl", "a.json", "a.parquet", "a.arrow", "a.zip"]
    cases = [(name, {}) for name in [*names, "parted", "parted/*/*.parquet", "parted/**", "many/*.jsonl"]]
    cases += [(name, {"format": "files", "target": "folder"}) for name in ("texts", "texts/**/*.txt")]
    cases += [("a.tar", {"inputs": {"text": "txt"}, "target": "__key__"})]
    for name, keys in cases:
        cache, local = build(f"{url}/{name}", **keys), build(f"{folder}/{name}", "local", **keys)
        assert cache.digest == local.digest, name
        assert str(cache.trace("train", 39)) == str(local.trace("train", 39)).replace(str(folder), url)
        bucket.proxy.reset()
        build(f"{url}/{name}", **keys)
        assert reads(bucket.proxy) == [], name
        assert len(bucket.proxy.seen) <= 4, name
    mixed = build([f"{url}/many/[01]*.jsonl", f"{folder}/many/[23]*.jsonl"])
    assert mixed.digest == build(f"{url}/many/*.jsonl").digest


def test_only_an_edited_object_is_read_again(bucket, build):
    for number, row in enumerate(ROWS):
        bucket.put(f"{number:02}.jsonl", json.dumps(row).encode())
    before = build(f"{bucket.url}/*.jsonl").digest
    assert len(reads(bucket.proxy)) == len(ROWS)
    bucket.put("07.jsonl", json.dumps(ROWS[7]).replace("fine", "poor").encode())
    assert build(f"{bucket.url}/*.jsonl").digest != before


def test_class_folders_of_photos(bucket, build, tmp_path):
    for photo in (find_kind("image_text").example / "photos").iterdir():
        (tmp_path / "in" / photo.stem.partition("-")[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "in" / photo.stem.partition("-")[0])
    url = bucket.put_folder("in", tmp_path / "in")

    def recipe(images):
        splits = {"train": {"images": str(images)}}
        return {"kind": "image_text", "name": "photos", "task": "classification", "input_size": 8, "splits": splits}

    assert build(recipe(url)).digest == build(recipe(tmp_path / "in"), "local").digest
    assert len(reads(bucket.proxy)) == 12
    bucket.proxy.reset()
    build(recipe(url))
    assert reads(bucket.proxy) == []
    assert len(bucket.proxy.seen) <= 3


def test_word_vectors(bucket, build, tmp_path):
    (tmp_path / "vectors.txt").write_text("film 0.5 1\nfine 2 3\n")
    files, vectors = bucket.put("a.csv", CSV), bucket.put("vectors.txt", (tmp_path / "vectors.txt").read_bytes())
    assert build(files, embeddings=vectors).digest == build(files, "local", embeddings=tmp_path / "vectors.txt").digest
    bucket.proxy.reset()
    build(files, embeddings=vectors)
    assert reads(bucket.proxy) == []


@pytest.mark.parametrize("pattern", ["*", "**", "**/*.txt", "*/b?.txt", ".*", "d/**/[ab]*", "d/e", "x/*"])
def test_patterns_match_as_on_a_disk(bucket, tmp_path, pattern):
    for name in ("a.txt", ".h.txt", "d/b1.txt", "d/e/a.csv", "d/.g/c.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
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
def test_an_object_that_changes(bucket, build, files, request_number):
    """Before its bytes are read, and after. The first content then comes back, and must not be mistaken."""
    bucket.put("a.csv", CSV)
    expected = build(f"{bucket.url}/{files}", "other").digest
    bucket.proxy.reset()

    def overwrite(_):
        if len(bucket.proxy.seen) == request_number:
            bucket.put("a.csv", CSV.replace(b"fine", b"poor"))

    bucket.proxy.fault = overwrite
    with pytest.raises(batchmill.InputError, match=f"{bucket.url}/a.csv changed during the build"):
        build(f"{bucket.url}/{files}")
    bucket.put("a.csv", CSV)
    assert build(f"{bucket.url}/{files}").digest == expected


@pytest.mark.parametrize("fault", ["503", "cut"])
def test_passing_faults(bucket, build, fault):
    url = bucket.put("a.csv.gz", gzip.compress(CSV))
    expected = build(url, "other").digest
    bucket.proxy.fault = lambda _: fault if len(bucket.proxy.seen) % 3 else None
    assert build(url).digest == build(f"{bucket.url}/*.gz", "third").digest == expected


def test_lasting_faults(bucket, build):
    for files, words in [
        (f"{bucket.url}/a.csv", f"{bucket.url}/a.csv, which does not exist"),
        (f"{bucket.url}/*.csv", "which no file matches"),
        ("s3://no-such-bucket/a.csv", "s3://no-such-bucket/a.csv"),
        ("s3://no-such-bucket/in/*.csv", "s3://no-such-bucket/in"),
        (f"s3://key:{SECRET}@data/a.csv", "s3://data/a.csv has credentials in its URL"),
    ]:
        bucket.proxy.reset()
        with pytest.raises(batchmill.InputError, match=re.escape(words)):
            build(files)
        assert len(bucket.proxy.seen) <= 6


def test_bad_rows_plan_and_init_name_the_url(bucket, build, cli, tmp_path):
    url = bucket.put("in/train.csv", CSV + b"no label,\n")
    bucket.put("in/test.csv", CSV)
    with pytest.raises(batchmill.InputError, match=f"{url}, line 42"):
        build(url)
    cli(f"init {bucket.url}/in")
    assert f'files = "{url}"' in (tmp_path / "in.toml").read_text()
    cli("build --in-process in.toml")
    bucket.put("in/train.csv", CSV)
    assert f"{url} has changed" in cli("plan in.toml")


def test_init_of_photos_and_texts(bucket, cli, tmp_path):
    bucket.put_folder("texts", write_tables(tmp_path / "in") / "texts")
    for name in ("captions.csv", "photos"):
        source = find_kind("image_text").example / name
        bucket.put_folder("shapes/photos", source) if source.is_dir() else bucket.put(
            f"shapes/{name}", source.read_bytes()
        )
    cli(f"init {bucket.url}/texts")
    cli(f"init {bucket.url}/shapes")
    assert f'files = "{bucket.url}/texts/**/*.txt"' in (tmp_path / "texts.toml").read_text()
    assert f'images = "{bucket.url}/shapes/photos"' in (tmp_path / "shapes.toml").read_text()


@pytest.mark.parametrize("lacks", ["", "HEAD", "Range", "ETag", "Content-Length Range", "HEAD Range ETag"])
def test_web_servers(site, build, tmp_path, lacks):
    site.lacks = set(lacks.split())
    site.files["a.csv"] = CSV
    (tmp_path / "a.csv").write_bytes(CSV)
    url = site.url("a.csv", "query")
    first = build(url).digest
    assert first == build(str(tmp_path / "a.csv"), "local").digest
    site.seen.clear()
    assert build(url).digest == first
    if lacks in ("", "Range"):
        assert reads(site) == []
    site.files["a.csv"] = CSV.replace(b"fine", b"poor")
    site.faults = [503, None, 429 if "Content-Length" in lacks else "cut", 429]  # without a length, no cut shows
    assert build(url).digest != first


def test_oscars_files_and_photos_beside_a_table_on_the_web(site, build, tmp_path):
    for kind in ("region_text", "image_text"):
        example = find_kind(kind).example
        site.files = {
            str(file.relative_to(example)): file.read_bytes() for file in example.rglob("*") if file.is_file()
        }
        recipe = example_at(site.url("").rstrip("/"), kind, tmp_path)
        recipe.write_text(recipe.read_text().replace(site.url('tokenizer"'), f'{example}/tokenizer"'))
        assert build(recipe).digest == build(example, "local").digest


@pytest.mark.parametrize("secret_in", ["password", "query"])
def test_no_error_shows_a_secret(site, build, secret_in):
    site.files = {"a.csv": CSV, "bad.csv": CSV + b"no label,\n"}
    url = site.url("a.csv", secret_in)
    for files, keys, faults, words in [
        (site.url("b.csv", secret_in), {}, [], "does not exist"),
        (site.url("bad.csv", secret_in), {}, [], "bad.csv, line 42"),
        (site.url("*.csv", secret_in), {}, [], "cannot list a folder"),
        (site.url("a.csv", secret_in, f"{SECRET}-old"), {}, [], "access was refused"),
        (url.replace("http", "ftp") if secret_in == "password" else url, {"max_bad_rows": url}, [], "needs correcting"),
        (url, {"transform": f"{site.url('clean.py')}:tidy"}, [], "not taken from a URL"),
        (url, {}, [503] * 99, "did not answer"),
        ([site.url("a.csv", "query"), site.url("a.csv", "query", "other")], {}, [], "different queries"),
    ]:
        site.faults = faults
        with pytest.raises((batchmill.InputError, OSError), match=words) as caught:
            build(files, **keys)
        assert SECRET[:10] not in "".join(traceback.format_exception(caught.value))


def test_an_unknown_certificate_is_refused(secure_site, build):
    with pytest.raises(batchmill.InputError, match="certificate verify failed"):
        build(secure_site.url("a.csv"))


def test_another_query_may_be_another_file(site, build):
    site.etag, site.files["a.csv"] = '"1"', CSV
    first = build(site.url("a.csv") + "?id=1").digest
    site.files["a.csv"] = CSV.replace(b"fine", b"poor")
    assert build(site.url("a.csv") + "?id=2").digest != first


@pytest.mark.parametrize("secret_in", ["password", "query"])
def test_init_from_the_web(site, cli, tmp_path, secret_in):
    site.files["a.csv"] = CSV
    said = cli(f"init {site.url('a.csv', secret_in)}") + (tmp_path / "a.toml").read_text()
    assert f'files = "http://{site.host}/a.csv"' in said
    assert SECRET not in said


@pytest.mark.skipif(not s3.HAS_SEAWEED, reason="moto takes any key")
def test_a_refused_key(bucket, tmp_path):
    code = f"import batchmill; batchmill.build({text_recipe(bucket.put('a.csv', CSV))!r}, {str(tmp_path)!r})"
    said = run([sys.executable, "-c", code], AWS_SECRET_ACCESS_KEY=SECRET).stderr
    assert f"{bucket.url}/a.csv: access was refused" in said
    assert SECRET not in said
    assert len(bucket.proxy.seen) <= 2


def test_each_recipe_keeps_its_own_query(site, tmp_path):
    site.files["a.csv"] = CSV
    with start_build(text_recipe(site.url("a.csv", "query")), Destination.of(tmp_path, None), "cpu") as started:
        contextvars.copy_context().run(lambda: (start_view(), named_url(site.url("a.csv", "query", "other"))))
        assert started.recipe.splits["train"].files[0].read_bytes() == CSV


@pytest.mark.slow
def test_a_flow_with_workers_shows_no_secret(bucket, secure_site, build, tmp_path, prefect_url):
    import httpx

    site = secure_site
    site.files = {"a.csv": CSV + b"no label,\n", "b.jsonl": JSONL}
    for number, row in enumerate(ROWS):
        bucket.put(f"{number:02}.jsonl", json.dumps(row).encode())
    files = [site.url("a.csv"), site.url("b.jsonl", "query"), f"{bucket.url}/*.jsonl"]
    recipe = tmp_path / "rows.toml"
    recipe.write_text(
        f'kind = "text"\ntokenizer = "words"\nmax_bad_rows = 0.1\n[splits.train]\nfiles = {json.dumps(files)}'
    )
    out = tmp_path / "built"
    out.mkdir()
    result = run(
        flow_command(recipe, "--out", out, "--workers", 2, "--device", "cpu"),
        PREFECT_API_URL=prefect_url,
        SSL_CERT_FILE=str(tmp_path / "certificate.pem"),
        OPENLINEAGE__TRANSPORT__TYPE="file",
        OPENLINEAGE__TRANSPORT__LOG_FILE_PATH=str(out / "events.jsonl"),
        OPENLINEAGE__TRANSPORT__APPEND="true",
    )
    assert result.returncode == 0, result.stderr
    assert len([seen for seen in bucket.proxy.seen if seen.method == "HEAD"]) == 0
    assert (
        batchmill.open(out / "rows").digest
        == build(
            [bucket.put(f"copies/{name}", content) for name, content in site.files.items()] + files[2:],
            max_bad_rows=0.1,
        ).digest
    )
    assert '"namespace": "s3://data"' in (out / "events.jsonl").read_text()
    said = [result.stdout, result.stderr]
    said += [
        httpx.post(f"{prefect_url}/{sort}/filter").text for sort in ("logs", "artifacts", "flow_runs", "task_runs")
    ]
    said += [file.read_text("latin-1") for file in out.rglob("*") if file.is_file()]
    assert f"https://{site.host}/a.csv" in "".join(said)
    assert not any(secret in text for text in said for secret in (SECRET, s3.SECRET, s3.KEY))


def test_a_local_build_imports_no_cloud_package(tmp_path):
    code = f"""
import sys, batchmill
batchmill.build({str(find_kind("text").example)!r}, {str(tmp_path)!r}, device="cpu")
print(sorted({{"fsspec", "s3fs", "botocore", "aiohttp"}} & set(sys.modules)))
"""
    assert run([sys.executable, "-c", code]).stdout.splitlines()[-1] == "[]"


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
