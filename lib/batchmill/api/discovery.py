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
    named = [local_path(path, "the recipe").absolute() for path in paths]
    given = named or [find_kind(name).example for name in kind_names()]
    found = [recipe for path in given for recipe in (_recipes_in(path) if path.is_dir() else [path])]
    return list({recipe.resolve(): recipe for recipe in found}.values())


def _recipes_in(folder: Path) -> list[Path]:
    files = sorted([*folder.glob("[!.]*.toml"), *folder.glob(f"[!.]*/{DEFAULT_FILE}")])
    # With none, the missing recipe.toml fails as that one recipe, and the others go on.
    return [file for file in files if _may_be_recipe(file)] or [folder / DEFAULT_FILE]


def _may_be_recipe(file: Path) -> bool:
    """False only for TOML that plainly belongs to another tool, such as a pyproject.toml."""
    try:
        return file.name == DEFAULT_FILE or bool({"kind", "splits"} & {key.lower() for key in read_toml(file)[1]})
    except InputError:
        return True
