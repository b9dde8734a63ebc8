import pytest

import batchmill
from batchmill.api.discovery import find_recipes
from batchmill.api.recipe_file import load_recipe
from tests.graph_qa import data


@pytest.fixture
def recipe(tmp_path):
    return data.write(tmp_path / "my-data")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_length", "max_lenght", "line 3: unknown key `max_lenght`; did you mean `max_length`?"),
        ("max_length", "MAX_LENGTH", "did you mean `max_length`?"),
        ("graphs =", "graph =", "line 8: unknown key `splits.dev.graph`; did you mean `graphs`?"),
        ("max_length", "zzz", "unknown key `zzz`; allowed: kind, name,"),
        ("max_length", "mask_prob", "unknown key `mask_prob`; it belongs under [augment]"),
        ("graphs =", "max_bad_rows = 1\ngraphs =", "it belongs above the first [table]"),
        ("[splits.", "[split.", "did you mean `splits`?"),
        ("= 16", '= "16"', 'line 3: `max_length` should be a valid integer, not "16"'),
        ("= 16", "= true", "`max_length` should be a valid integer, not true"),
        ("= 16", "= 10_000_000", "`max_length` should be less than or equal to 65536"),
        ("= 16", "= 16\nmax_bad_rows = 5", "`max_bad_rows` should be less than or equal to 1, not 5"),
        ("= 16", "= 16\nmax_bad_rows = nan", "`max_bad_rows` should be"),
        ("= 16", '= 16\nname = "../up"', "no slash and no leading dot"),
        ("= 16", "= ", "is not valid TOML: Invalid value (at line 3"),
        ('"graph_qa"', '"graphqa"', 'unknown kind "graphqa"; did you mean `graph_qa`?'),
        ("kind", "# kind", "a recipe starts with its kind"),
        ('"graphs.pk"', "3", "`splits.dev.graphs` should be a file name in quotes, not 3"),
        ('"graphs.pk"', '"."', "it is a folder"),
    ],
)
def test_a_wrong_recipe_says_where_and_what_to_write(recipe, old, new, message):
    recipe.write_text(recipe.read_text().replace(old, new, 1))
    with pytest.raises(batchmill.InputError) as error:
        load_recipe(recipe)
    assert str(recipe) in str(error.value)
    assert message in str(error.value)


def test_a_recipe_saved_on_windows(recipe):
    expected = load_recipe(recipe)
    recipe.write_text(recipe.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(recipe) == expected
    recipe.write_text(recipe.read_text(encoding="utf-8-sig"), encoding="utf-16")
    with pytest.raises(batchmill.InputError, match="not UTF-8"):
        load_recipe(recipe)


def test_paths_start_at_the_recipe_and_the_name_comes_from_it(recipe, monkeypatch):
    monkeypatch.chdir(recipe.parent.parent)
    loaded = load_recipe(recipe.relative_to(recipe.parent.parent))
    assert (loaded.name, loaded.splits["dev"].graphs) == ("my-data", recipe.parent / "graphs.pk")
    other = recipe.rename(recipe.with_name("csqa.toml"))
    assert load_recipe(other).name == "csqa"
    other.write_text('name = "given"\n' + other.read_text())
    assert load_recipe(other).name == "given"


def test_a_folder_stands_for_its_recipes(tmp_path, recipe):
    (tmp_path / "pyproject.toml").write_text("[project]")
    (tmp_path / "broken.toml").write_text("kind = ")
    (tmp_path / "other.toml").write_text('kind = "graph_qa"')
    assert find_recipes([recipe, tmp_path]) == [recipe, tmp_path / "broken.toml", tmp_path / "other.toml"]


def test_an_input_folder_is_never_taken_for_the_cache(recipe, tmp_path):
    with pytest.raises(batchmill.InputError, match="exists and is not a cache"):
        batchmill.build(recipe, tmp_path)
