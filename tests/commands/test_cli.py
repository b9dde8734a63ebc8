"""The commands that need no server, in this process."""

import json
import re
from importlib.metadata import version

import pytest

from flows.cli import app
from tests.graph_qa import data
from tests.processes import modules_after
from tests.support import flip_bit


def test_from_init_to_a_traced_sample(cli, tmp_path):
    assert "Next: batchmill build mine" in cli("init graph_qa mine")
    assert "already holds something" in cli("init graph_qa mine", 1)
    assert re.search(r"mine +train, dev +24, 6 +[\d.]+ kB +13 +0 ", cli("build mine --in-process"))

    (dataset,) = json.loads(cli("build mine --in-process --json"))["datasets"]
    assert list(dataset) == ["name", "path", "digest", "stages"]
    assert dataset["stages"][0] == {"name": "tokenizer", "step": "tokenize", "built": 0, "reused": 1}

    shown = cli("show caches/mine")
    assert all(
        text in shown for text in (dataset["digest"], "int64 [B, 3, 16]", "train.graph.adj.pk", "num_edge_types")
    )
    *origins, built = cli("trace caches/mine dev 1").splitlines()
    assert origins == [
        f"{tmp_path}/mine/dev.statement.jsonl, line 2",
        *(f"{tmp_path}/mine/dev.graph.adj.pk, record {number}" for number in (4, 5, 6)),
    ]
    assert re.fullmatch(rf"version {dataset['digest']}, built 20\S+, in process", built)
    assert "positions 0 to 5" in cli("trace caches/mine dev 6", 1)


def test_verify_names_the_damage_and_a_build_mends_it(cli, tmp_path):
    cli("build --in-process")
    assert "is sound" in cli("verify caches/graph_qa")
    flip_bit(part := next((tmp_path / "caches/graph_qa/parts").iterdir()))
    assert f"{part.name} does not match its digest" in cli("verify caches/graph_qa", 1)
    cli("build --in-process")
    assert "is sound" in cli("verify caches/graph_qa")


def test_verify_says_how_to_give_up_a_damaged_earlier_version(cli, tmp_path):
    data.write(tmp_path / "data")
    cli("build data --in-process")
    part = max((tmp_path / "caches/data/parts").iterdir(), key=lambda file: file.stat().st_size)
    data.write(tmp_path / "data", max_length=20)
    cli("build data --in-process")
    flip_bit(part)
    (tmp_path / "caches/data" / re.search(r"delete (\S+) to", cli("verify caches/data", 1))[1]).unlink()
    assert "is sound" in cli("verify caches/data")


def test_a_failed_recipe_does_not_stop_the_others_and_its_text_stays_text(cli, tmp_path):
    data.write(tmp_path / "bad", [data.question("[/red]\x1b[2J", answerKey="E")])
    data.write(tmp_path / "good")
    data.write(tmp_path / "twin" / "good")
    said = cli("build bad good twin/good --in-process", 1)
    assert r"line 1 ([/red]\x1b[2J): answerKey" in said
    assert "would both build the cache `good`" in said
    assert (tmp_path / "caches/good/manifest.json").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build --device gpu", "should be auto, cpu, cuda"),
        ("build --device cuda:99 --in-process", "GPUs here"),
        ("build --workers 0", "at least 1"),
        ("build --workers 2 --in-process", "give one of them"),
        ("build --scheduler tcp://127.0.0.1:1 --workers 2", "drop --workers"),
        ("build --cluster-option cores=2", "needs a class"),
        ("build --cluster a.B --cluster-option cores", "should be NAME=VALUE"),
        ("build --cluster a.B --cluster-option extra=['a']", "not valid JSON"),
        ("clean --out nothing", "is no folder"),
        ("clean --out . --keep-days nan", "0 or more"),
        ("plan missing.toml", "No such file"),
        ("serve missing.toml", "No such file"),
        ("serve --cron nightly", "is no cron schedule"),
        ("recover", "Set PREFECT_API_URL"),
        ("serve --timezone Mars", "is unknown"),
        ("build --in-process --out /dev/null/caches", "cannot write to"),
        ("build missing.toml --in-process", "No such file"),
        ("init graphqa", "did you mean `graph_qa`"),
        ("show nothing", "is not a cache"),
    ],
)
def test_wrong_arguments(cli, line, message):
    assert message in cli(line, 1)


def test_the_command_line_imports_nothing_heavy_until_it_must():
    modules = modules_after("import flows.cli")
    assert "cyclopts" in modules
    assert not modules & {"torch", "prefect", "distributed", "numpy"}


def test_show_and_verify_speak_json(cli, tmp_path):
    cli("init text mine")
    (dataset,) = json.loads(cli("build mine --in-process --json"))["datasets"]
    shown = json.loads(cli("show caches/mine --json"))
    assert (shown["digest"], shown["path"], shown["splits"]["val"]["samples"]) == (
        dataset["digest"],
        dataset["path"],
        4,
    )
    assert json.loads(cli("verify caches/mine --json")) | {"path": ""} == {
        "path": "",
        "sound": True,
        "bytes": shown["bytes"],
        "faults": [],
    }
    assert "go with --sample" in cli("show caches/mine --augment", 1)
    flip_bit(next((tmp_path / "caches/mine/parts").iterdir()))
    assert len(json.loads(cli("verify caches/mine --json", 1))["faults"]) == 1


@pytest.mark.parametrize("command", ["", *(name for name in app if not name.startswith("-"))])
def test_every_help_has_an_example_and_no_colour_when_piped(cli, command):
    said = " ".join(cli(f"{command} --help").split())
    assert f"Example: batchmill {command}" in said
    assert "\x1b" not in said


def test_the_version_says_whether_the_compiled_loops_are_in_use(cli, uncompiled):
    number, loops_line = cli("--version").splitlines()[:2]
    assert number == version("batchmill") and loops_line.startswith("compiled loops: ")
    uncompiled()
    assert "not in use, so torch serves" in cli("--version")
