"""A URL that cannot be used is refused wherever a path is taken, and never becomes a local folder."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import batchmill
from batchmill.registry import find_kind
from tests.engine.test_format import RELEASED
from tests.processes import run

URL = "ftp://bucket/x"
REFUSED = "the scheme `ftp` is not supported"


@pytest.mark.parametrize(
    "line",
    [
        *(f"{command} --{flag}" for command in ("build", "plan", "serve", "clean") for flag in ("out", "store")),
        *("build", "build --in-process", "build --in-process --out", "plan", "serve", "init text"),
        *("show", "verify", "report", "report cache", "export cache"),
        *("trace {} train 0", "export {} folder"),
    ],
)
def test_every_command(cli, tmp_path, line):
    cache = shutil.copytree(RELEASED / "v1/visual_dialog", tmp_path / "cache")
    assert REFUSED in cli(line.format(URL) if "{}" in line else f"{line} {URL}", 1)
    assert list(tmp_path.iterdir()) == [cache]


@pytest.mark.parametrize("form", [str, Path])
@pytest.mark.parametrize("scheme", ["ftp", "GS", "file", "git+ssh", "simplecache::s3"])
def test_build_and_open(tmp_path, monkeypatch, form, scheme):
    monkeypatch.chdir(tmp_path)
    url, example = form(f"{scheme}://bucket/x"), find_kind("text").example
    for call in [
        lambda: batchmill.build(url),
        lambda: batchmill.build(example, url),
        lambda: batchmill.build(example, store=url),
        lambda: batchmill.open(url),
    ]:
        with pytest.raises(batchmill.InputError, match=re.escape(f"the scheme `{scheme}` is not supported")):
            call()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "file", "path"),
    [
        ("text", "recipe.toml", "reviews.csv"),
        ("graph_qa", "recipe.toml", "dev.graph.adj.pk"),
        ("graph_qa", "recipe.toml", '(?<=")tokenizer(?=")'),
        ("image_text", "recipe.toml", '(?<=")photos(?=")'),
        ("visual_dialog", "recipe.toml", "features.h5"),
        ("region_text", "corpus.yaml", "corpus.tsv"),
        ("region_text", "corpus.yaml", "labels/farm"),
    ],
)
def test_an_input(tmp_path, kind, file, path):
    folder = shutil.copytree(find_kind(kind).example, tmp_path / kind)
    (folder / file).write_text(re.sub(path, "ftp://host/x", (folder / file).read_text()))
    with pytest.raises(batchmill.InputError, match="the scheme `ftp` is not supported"):
        batchmill.build(folder, tmp_path / "out")


def test_the_refusal_names_the_buckets_that_work(tmp_path):
    recipe = {"kind": "text", "name": "x", "splits": {"train": {"files": "az://container/x.csv"}}}
    with pytest.raises(batchmill.InputError, match=r"the scheme `az` is not supported.* `s3` or `gs`"):
        batchmill.build(recipe, tmp_path)


FLOWS = f"""
import sys
from flows.build_all import build_all
from flows.maintain import maintain
states = [flow(**{{key: "{URL}"}}, return_state=True) for flow in (build_all, maintain) for key in sys.argv[2:]]
states.append(build_all(["{URL}"], return_state=True))
print(*(f"{{state.name}} {{state.message}}" for state in states), sep="\\n", file=open(sys.argv[1], "w"))
"""


def test_every_parameter_of_the_flows(tmp_path, prefect_url):
    run([sys.executable, "-c", FLOWS, "states", "out", "store", "folder"], cwd=tmp_path, PREFECT_API_URL=prefect_url)
    states = (tmp_path / "states").read_text().splitlines()
    assert len(states) == 7
    assert all(state.startswith("Failed") and REFUSED in state for state in states)
    assert [path.name for path in tmp_path.iterdir()] == ["states"]


@pytest.mark.parametrize("out", ["run:1", "12:30/caches", "./s3:/x", "runs/s3:/x", "{}/s3:/x"])
def test_a_colon_alone_makes_no_url(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    out = out.format(tmp_path)
    assert batchmill.build(find_kind("text").example, out, device="cpu").path == tmp_path / out / "text"
