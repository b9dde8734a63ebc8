"""Inputs from a web server, and the secrets in their URLs."""

import contextvars
import json
import traceback

import pytest

import batchmill
from batchmill.api.building import start_build
from batchmill.pipeline.destination import Destination
from batchmill.registry import find_kind
from batchmill.storage.remote_path import named_url
from batchmill.storage.remote_view import start_view
from tests import s3
from tests.processes import flow_command, lineage_to, run
from tests.remote.inputs import CSV, JSONL, ROWS, example_at, reads, text_recipe
from tests.remote.web import SECRET, web_site


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr("batchmill.storage.remote.RETRY_DELAYS", [0] * 6)
    with web_site() as site:
        yield site


@pytest.fixture
def secure_site(tmp_path):
    with web_site(tmp_path / "certificate.pem") as site:
        yield site


@pytest.mark.parametrize("lacks", ["", "HEAD", "Range", "ETag", "Content-Length Range", "HEAD Range ETag"])
def test_web_servers(site, build_afresh, tmp_path, lacks):
    site.lacks = set(lacks.split())
    site.files["a.csv"] = CSV
    (tmp_path / "a.csv").write_bytes(CSV)
    url = site.url("a.csv", "query")
    first = build_afresh(url).digest
    assert first == build_afresh(str(tmp_path / "a.csv"), "local").digest
    site.seen.clear()
    assert build_afresh(url).digest == first
    if lacks in ("", "Range"):
        assert reads(site) == []
    site.files["a.csv"] = CSV.replace(b"fine", b"poor")
    site.faults = [503, None, 429 if "Content-Length" in lacks else "cut", 429]  # without a length, no cut shows
    assert build_afresh(url).digest != first


def test_oscars_files_and_photos_beside_a_table_on_the_web(site, build_afresh, tmp_path):
    for kind in ("region_text", "image_text"):
        example = find_kind(kind).example
        site.files = {
            str(file.relative_to(example)): file.read_bytes() for file in example.rglob("*") if file.is_file()
        }
        recipe = example_at(site.url("").rstrip("/"), kind, tmp_path)
        recipe.write_text(recipe.read_text().replace(site.url('tokenizer"'), f'{example}/tokenizer"'))
        assert build_afresh(recipe).digest == build_afresh(example, "local").digest


@pytest.mark.parametrize("secret_in", ["password", "query"])
def test_no_error_shows_a_secret(site, build_afresh, secret_in):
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
            build_afresh(files, **keys)
        assert SECRET[:10] not in "".join(traceback.format_exception(caught.value))


def test_an_unknown_certificate_is_refused(secure_site, build_afresh):
    with pytest.raises(batchmill.InputError, match="certificate verify failed"):
        build_afresh(secure_site.url("a.csv"))


def test_another_query_may_be_another_file(site, build_afresh):
    site.etag, site.files["a.csv"] = '"1"', CSV
    first = build_afresh(site.url("a.csv") + "?id=1").digest
    site.files["a.csv"] = CSV.replace(b"fine", b"poor")
    assert build_afresh(site.url("a.csv") + "?id=2").digest != first


@pytest.mark.parametrize("secret_in", ["password", "query"])
def test_init_from_the_web(site, cli, tmp_path, secret_in):
    site.files["a.csv"] = CSV
    said = cli(f"init {site.url('a.csv', secret_in)}") + (tmp_path / "a.toml").read_text()
    assert f'files = "http://{site.host}/a.csv"' in said
    assert SECRET not in said


def test_each_recipe_keeps_its_own_query(site, tmp_path):
    site.files["a.csv"] = CSV
    with start_build(text_recipe(site.url("a.csv", "query")), Destination.of(tmp_path, None), "cpu") as started:
        contextvars.copy_context().run(lambda: (start_view(), named_url(site.url("a.csv", "query", "other"))))
        assert started.recipe.splits["train"].files[0].read_bytes() == CSV


@pytest.mark.slow
def test_a_flow_with_workers_shows_no_secret(bucket, secure_site, build_afresh, tmp_path, prefect_url):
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
        **lineage_to(out / "events.jsonl"),
    )
    assert result.returncode == 0, result.stderr
    assert len([seen for seen in bucket.proxy.seen if seen.method == "HEAD"]) == 0
    copies = [bucket.put(f"copies/{name}", content) for name, content in site.files.items()]
    assert batchmill.open(out / "rows").digest == build_afresh([*copies, files[2]], max_bad_rows=0.1).digest
    assert '"namespace": "s3://data"' in (out / "events.jsonl").read_text()
    said = [result.stdout, result.stderr]
    said += [
        httpx.post(f"{prefect_url}/{sort}/filter").text for sort in ("logs", "artifacts", "flow_runs", "task_runs")
    ]
    said += [file.read_text("latin-1") for file in out.rglob("*") if file.is_file()]
    assert f"https://{site.host}/a.csv" in "".join(said)
    assert not any(secret in text for text in said for secret in (SECRET, s3.SECRET, s3.KEY))
