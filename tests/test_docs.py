"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
import tomllib

import pytest
import torch

import batchmill
from tests.processes import ROOT


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_examples_print_what_they_show(cli, tmp_path, capsys):
    cli("init text my-data")
    recipes = [code for language, code in blocks("README.md") if language == "toml"]
    assert tomllib.loads((tmp_path / "my-data/recipe.toml").read_text()) == tomllib.loads(recipes[0])
    names = {}
    for language, code in blocks("README.md"):
        if language == "python":
            exec(code, names)
        elif language == "text":
            assert capsys.readouterr().out == code


def test_the_readmes_recipe_for_photos_builds(cli, tmp_path):
    for number, image in enumerate(sorted((ROOT / "lib/batchmill/examples/image_text").rglob("*.png"))[:4]):
        (folder := tmp_path / "photos" / ["cats", "dogs"][number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / image.name).write_bytes(image.read_bytes())
    (tmp_path / "pets.toml").write_text([code for language, code in blocks("README.md") if language == "toml"][1])
    cli("build pets.toml --in-process")
    assert re.search(r"label: +dogs", cli("show caches/pets --sample 3"))


def test_the_tutorial(cli, tmp_path, capsys):
    torch.manual_seed(0)
    names, said = {}, ""
    for language, code in blocks("docs/tutorial.md"):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            (tmp_path / "reviews/recipe.toml").write_text(code)
        elif language == "sh":
            said += "".join(cli(line.removeprefix("batchmill "), err=True) for line in code.splitlines())
        else:
            assert capsys.readouterr().out == code
    assert "line 4: the target `rating` is empty" in said
    assert (tmp_path / "reviews.html").exists()


def test_the_example_of_cleaning(cli, tmp_path):
    code = dict(reversed(blocks("docs/cleaning.md")))  # the first of each language
    for name, language in (("reviews.csv", "csv"), ("clean.py", "python"), ("recipe.toml", "toml")):
        (tmp_path / name).write_text(code[language])
    assert code["text"] in cli("build recipe.toml --in-process", err=True)
    for row in batchmill.open(tmp_path / "caches" / tmp_path.name).dropped.itertuples():
        assert f"| {row.line} | {row.cause.replace(f'{tmp_path}/', '')} |" in (ROOT / "docs/cleaning.md").read_text()


def test_the_recipe_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/make_recipe_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "run scripts/make_recipe_reference.py"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
