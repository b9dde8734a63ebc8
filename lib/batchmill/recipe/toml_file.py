"""Reading a recipe's file, before its kind is known."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from batchmill.errors import InputError
from batchmill.recipe.file_keys import printable_path
from batchmill.storage.nesting import PastLimit, parse_toml

DEFAULT_FILE = "recipe.toml"
MAX_RECIPE_BYTES = 1 << 20


class TomlFile(NamedTuple):
    text: str
    keys: dict[str, Any]


def read_toml(path: Path) -> TomlFile:
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise InputError(f"{path} is over 1 MiB, so it is no recipe. Give the TOML file that describes the data.")
        text = path.read_text(encoding="utf-8-sig")
        return TomlFile(text, parse_toml(text))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a recipe; `batchmill init KIND` makes one.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the recipe as UTF-8.") from None
    except PastLimit as error:
        raise InputError(f"{path} {error}. Give the TOML file that describes the data.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def cache_name(path: Path) -> str:
    """The name that a recipe file builds under, even if the recipe is otherwise wrong."""
    with suppress(InputError):
        name = read_toml(path).keys.get("name")
        if isinstance(name, str):
            return name
    return printable_path(default_name(Path(os.path.normpath(path))))


def default_name(path: Path) -> str:
    """The cache's name where the recipe has no `name`."""
    return path.parent.name if path.name == DEFAULT_FILE else path.stem
