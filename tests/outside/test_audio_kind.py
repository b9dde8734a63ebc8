"""A kind from another package, which is installed into a folder of its own."""

import json
import re
import sys

import pytest

from tests.outside.subject import write_clip
from tests.processes import BATCHMILL, ROOT, run

PACKAGE = ROOT / "examples/audio_kind"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    result = run([sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "-t", folder, PACKAGE])
    assert result.returncode == 0, result.stderr
    return {"PYTHONPATH": str(folder)}


def test_it_keeps_every_promise(installed, tmp_path, prefect_url):
    command = [sys.executable, "-m", "pytest", "tests/promises", "-q", "-k", "audio", "--basetemp", tmp_path / "inner"]
    result = run(command, cwd=ROOT, TEST_PREFECT_URL=prefect_url, **installed)
    assert result.returncode == 0, result.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 50


@pytest.mark.slow
def test_the_commands_take_it_and_name_its_bad_rows(installed, tmp_path):
    def command(line):
        return run([BATCHMILL, *line.split()], cwd=tmp_path, **installed)

    command("init audio clips")
    write_clip(tmp_path / "clips/fast.wav", [1, 2], rate=44_100)
    (tmp_path / "clips/text.wav").write_text("no sound, but long enough")
    with (tmp_path / "clips/clips.csv").open("a") as table:
        table.write("fast.wav,low\ntext.wav,low\ngone.wav,low\none cell\n")
    said = command("build clips --in-process").stderr
    assert all(
        text in said for text in ("line 6: the clip should be", "7: the clip is no WAV", '8: "gone.wav" is miss')
    )
    assert "line 9: has 1 cell" in said

    recipe = tmp_path / "clips/recipe.toml"
    recipe.write_text("max_bad_rows = 0.5\n" + recipe.read_text())
    assert command("build clips --in-process").returncode == 0
    assert json.loads(command("show caches/clips --sample 3 --json").stdout)["fields"]["label"] == "1"
    assert command("report caches/clips").returncode == 0
    assert "values in wave" in (tmp_path / "clips.html").read_text()


def test_the_manual_prints_its_source():
    source = (PACKAGE / "batchmill_audio/__init__.py").read_text()
    assert f"```python\n{source}```" in (ROOT / "docs/new-kind.md").read_text()
    assert len(source.splitlines()) <= 80
