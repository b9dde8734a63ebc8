import re
import tomllib
from pathlib import Path

import pytest

from flows.cli import main

README = (Path(__file__).parents[1] / "README.md").read_text()


def block(language):
    return re.search(f"```{language}\n(.*?)```", README, re.DOTALL)[1]


def test_the_readmes_example_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main(["init", "text", "my-data"])
    recipe = tomllib.loads((tmp_path / "my-data/recipe.toml").read_text())
    assert recipe == tomllib.loads(block("toml"))
    capsys.readouterr()
    exec(block("python"), {})
    assert capsys.readouterr().out == block("text")
