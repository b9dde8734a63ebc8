"""From a recipe's file, or a dict, to its kind's checked settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from batchmill.errors import InputError, bullets
from batchmill.recipe import Recipe
from batchmill.recipe.explaining import explain
from batchmill.recipe.file_keys import named_files, not_utf8
from batchmill.recipe.toml_file import DEFAULT_FILE, default_name, read_toml
from batchmill.registry import find_kind, kind_names
from batchmill.sources.file_checks import why_unreadable
from batchmill.sources.scanners import look_at_each
from batchmill.storage.remote_view import start_view
from batchmill.tabular.held_tables import held_table


def load_recipe(path: Path) -> Recipe:
    """Read and check a recipe, or a folder's `recipe.toml`. Every file that it names must exist."""
    if path.is_dir():
        path = path / DEFAULT_FILE
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would lose a link's name)
    if fault := not_utf8(path):
        raise InputError(f"the recipe is {fault}")
    text, keys = read_toml(path)
    return _checked({"name": default_name(path)} | keys, path.parent, str(path), text)


def recipe_of(keys: Mapping[str, Any]) -> Recipe:
    """From a program's dict, whose paths start at the current folder."""
    folder = Path.cwd()
    if fault := not_utf8(folder):
        raise InputError(f"the current folder is {fault}")
    if "name" not in keys:
        raise InputError("a recipe that is a dict needs `name`, which names its cache")
    plain = _as_in_toml(keys)
    splits = plain.get("splits")
    for name, split in splits.items() if isinstance(splits, dict) else ():
        if isinstance(split, dict) and "data" in split:
            split["data"] = held_table(keys["splits"][name]["data"], name, folder)
    return _checked(plain, folder, "the recipe", "")


def _as_in_toml(value: Any) -> Any:
    """A copy with text for paths, and lists for tuples."""
    if isinstance(value, Mapping):
        return {key: _as_in_toml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_toml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _checked(keys: dict[str, Any], folder: Path, title: str, text: str) -> Recipe:
    model = _model_of(keys.get("kind"), title)
    start_view()
    try:
        recipe = model.model_validate(keys, context={"folder": folder})
    except ValidationError as error:
        raise InputError(f"{title} needs correcting:{bullets(explain(error, model, text))}") from None
    faults = look_at_each(lambda named: _unreadable(*named), list(named_files(recipe)))
    if missing := list(filter(None, faults)):
        raise InputError(f"{title} names files that cannot be read; paths start at its folder:{bullets(missing)}")
    return recipe


def _model_of(kind: object, title: str) -> type[Recipe]:
    if not isinstance(kind, str):
        raise InputError(f'{title}: a recipe starts with its kind, such as `kind = "{kind_names()[0]}"`')
    try:
        return find_kind(kind).recipe
    except InputError as error:
        raise InputError(f"{title}: {error}") from None


def _unreadable(place: tuple[str, ...], file: Path) -> str | None:
    """What is wrong with a file, if anything. `place` is the key that names it, such as ("splits", "dev", "files")."""
    fault = why_unreadable(file)
    if fault is None:
        return None
    key = f"`{place[2]}` of split `{place[1]}`" if place[0] == "splits" else f"`{'.'.join(place)}`"
    return f"{key} names {file}, which {fault}"
