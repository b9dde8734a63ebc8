"""From a recipe's file to its kind's checked settings."""

import os
from pathlib import Path

from pydantic import ValidationError

from batchmill.errors import InputError, bullets
from batchmill.recipe import Recipe
from batchmill.recipe.explaining import explain
from batchmill.recipe.file_keys import named_files, not_utf8
from batchmill.recipe.toml_file import DEFAULT_FILE, default_name, read_toml
from batchmill.registry import find_kind, kind_names


def load_recipe(path: Path) -> Recipe:
    """Read and check a recipe, or a folder's `recipe.toml`. Every file that it names must exist."""
    if path.is_dir():
        path = path / DEFAULT_FILE
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would lose a link's name)
    if fault := not_utf8(path):
        raise InputError(f"the recipe is {fault}")
    text, keys = read_toml(path)
    model = _model_of(keys.get("kind"), path)
    try:
        recipe = model.model_validate({"name": default_name(path)} | keys, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path} needs correcting:{bullets(explain(error, model, text))}") from None
    if missing := [fault for place, file in named_files(recipe) if (fault := _unreadable(place, file))]:
        raise InputError(f"{path} names files that cannot be read; paths start at its folder:{bullets(missing)}")
    return recipe


def _model_of(kind: object, path: Path) -> type[Recipe]:
    if not isinstance(kind, str):
        raise InputError(f'{path}: a recipe starts with its kind, such as `kind = "{kind_names()[0]}"`')
    try:
        return find_kind(kind).recipe
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _unreadable(place: tuple[str, ...], file: Path) -> str | None:
    """What is wrong with a file, if anything. `place` is the key that names it, such as ("splits", "dev", "files")."""
    try:
        if file.exists() and not file.is_file():
            raise OSError(None, "it is a folder" if file.is_dir() else "it is not a regular file")
        file.open("rb").close()
        return None
    except FileNotFoundError:
        fault = "which does not exist"
    except OSError as error:
        fault = f"which cannot be read: {error.strerror}"
    key = f"`{place[2]}` of split `{place[1]}`" if place[0] == "splits" else f"`{'.'.join(place)}`"
    return f"{key} names {file}, {fault}"
