"""From what the user typed to a list of recipe files."""

from collections.abc import Sequence
from pathlib import Path

from batchmill.errors import InputError
from batchmill.recipe.toml_file import DEFAULT_FILE, read_toml
from batchmill.registry import find_kind, kind_names
from batchmill.storage.paths import local_path


def find_recipes(paths: Sequence[str | Path]) -> list[Path]:
    """Each recipe once, in the order given; with no path, the bundled examples.

    A folder stands for its own TOML recipes and the `recipe.toml` of each folder directly in it.
    """
    places = [local_path(path, "the recipe").absolute() for path in paths]
    if not places:
        places = [find_kind(name).example for name in kind_names()]
    recipes = []
    for place in places:
        recipes += _recipes_in(place) if place.is_dir() else [place]
    by_real_path = {recipe.resolve(): recipe for recipe in recipes}
    return list(by_real_path.values())


def _recipes_in(folder: Path) -> list[Path]:
    files = sorted([*folder.glob("[!.]*.toml"), *folder.glob(f"[!.]*/{DEFAULT_FILE}")])
    # A folder without recipes stands for its missing recipe.toml, which fails later and stops no other recipe.
    return [file for file in files if _may_be_recipe(file)] or [folder / DEFAULT_FILE]


def _may_be_recipe(file: Path) -> bool:
    """False only for TOML that plainly belongs to another tool, such as a pyproject.toml."""
    if file.name == DEFAULT_FILE:
        return True
    try:
        _, keys = read_toml(file)
    except InputError:
        return True
    return any(key.lower() in ("kind", "splits") for key in keys)
