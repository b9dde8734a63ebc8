"""The commands that need no server, in this process."""

import json
import re
import sys

import pytest

from flows.cli import main
from tests.graph_qa import data
from tests.support import flip_bit, run


@pytest.fixture
def batchmill(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def command(line, status=0):
        """Standard output; or, of a command that fails, all that it said."""
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, err = capsys.readouterr()
        message = stop.value.code if isinstance(stop.value.code, str) else ""
        assert (1 if message else stop.value.code) == status, err + message
        assert "Traceback" not in err
        return out + err + message if status else out

    return command


def test_from_init_to_a_traced_sample(batchmill, tmp_path):
    assert "Next: batchmill build mine" in batchmill("init graph_qa mine")
    assert "already holds something" in batchmill("init graph_qa mine", 1)
    assert re.search(r"mine +train, dev +24, 6 +[\d.]+ kB +13 +0 ", batchmill("build mine --in-process"))

    (dataset,) = json.loads(batchmill("build mine --in-process --json"))["datasets"]
    assert list(dataset) == ["name", "path", "digest", "stages"]
    assert dataset["stages"][0] == {"name": "tokenizer", "step": "tokenize", "built": 0, "reused": 1}

    shown = batchmill("show caches/mine")
    assert all(
        text in shown for text in (dataset["digest"], "int64 [B, 3, 16]", "train.graph.adj.pk", "num_edge_types")
    )
    assert batchmill("trace caches/mine dev 1").splitlines() == [
        f"{tmp_path}/mine/dev.statement.jsonl, line 2",
        *(f"{tmp_path}/mine/dev.graph.adj.pk, record {number}" for number in (4, 5, 6)),
    ]
    assert "positions 0 to 5" in batchmill("trace caches/mine dev 6", 1)


def test_verify_names_the_damage_and_a_build_mends_it(batchmill, tmp_path):
    batchmill("build --in-process")
    assert "is sound" in batchmill("verify caches/graph_qa")
    flip_bit(part := next((tmp_path / "caches/graph_qa/parts").iterdir()))
    assert f"{part.name} does not match its digest" in batchmill("verify caches/graph_qa", 1)
    batchmill("build --in-process")
    assert "is sound" in batchmill("verify caches/graph_qa")


def test_verify_says_how_to_give_up_a_damaged_earlier_version(batchmill, tmp_path):
    data.write(tmp_path / "data")
    batchmill("build data --in-process")
    part = max((tmp_path / "caches/data/parts").iterdir(), key=lambda file: file.stat().st_size)
    data.write(tmp_path / "data", max_length=20)
    batchmill("build data --in-process")
    flip_bit(part)
    (tmp_path / "caches/data" / re.search(r"delete (\S+) to", batchmill("verify caches/data", 1))[1]).unlink()
    assert "is sound" in batchmill("verify caches/data")


def test_a_failed_recipe_does_not_stop_the_others_and_its_text_stays_text(batchmill, tmp_path):
    data.write(tmp_path / "bad", [data.question("[/red]\x1b[2J", answerKey="E")])
    data.write(tmp_path / "good")
    data.write(tmp_path / "twin" / "good")
    said = batchmill("build bad good twin/good --in-process", 1)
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
        ("build --in-process --out /dev/null/caches", "cannot write to"),
        ("build missing.toml --in-process", "No such file"),
        ("init graphqa", "did you mean `graph_qa`"),
        ("show nothing", "is not a cache"),
    ],
)
def test_wrong_arguments(batchmill, line, message):
    assert message in batchmill(line, 1)


def test_the_command_line_imports_nothing_heavy_until_it_must():
    modules = set(run([sys.executable, "-c", "import sys, flows.cli; print(*sys.modules)"]).stdout.split())
    assert "cyclopts" in modules
    assert not modules & {"torch", "prefect", "distributed", "numpy"}
