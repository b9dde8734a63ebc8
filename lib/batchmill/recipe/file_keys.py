"""Recipe keys that name files and folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationInfo

from batchmill.errors import quoted
from batchmill.storage.paths import url_fault


def not_utf8(path: Path) -> str | None:
    """The end of a sentence, if manifests and messages cannot hold this path."""
    if not re.search("[\ud800-\udfff]", str(path)):
        return None
    return f"{printable_path(str(path))}, whose path is not UTF-8. Rename that file or folder."


def printable_path(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def beside_recipe(value: str, info: ValidationInfo) -> Path:
    """Resolve against the recipe's folder. A recipe read back from a manifest has none, and absolute paths."""
    if fault := url_fault(value):
        raise ValueError(f"is {fault}")
    folder = info.context["folder"] if info.context else Path()
    path = folder / os.path.expanduser(value)  # noqa: PTH111 (never raises)
    # A link to a file keeps its own name, whose suffix may say how to read it.
    path = Path(os.path.realpath(path.parent), path.name) if os.path.isfile(path) else Path(os.path.realpath(path))  # noqa: PTH113
    if info.context and (fault := not_utf8(path)):
        raise ValueError(f"names {fault}")
    return path


def input_path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value:
        raise ValueError(f"should be a file name in quotes, not {quoted(value)}")
    return beside_recipe(value, info)


def _folder(name: str, info: ValidationInfo) -> str:
    if not (folder := beside_recipe(name, info)).is_dir() and info.context:
        raise ValueError(f"names {folder}, which is no folder")
    return str(folder)


InputPath = Annotated[Path, BeforeValidator(input_path)]
Folder = Annotated[str, AfterValidator(_folder)]


def named_files(value: object, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Path]]:
    """Every path in a recipe, with the keys that lead to it."""
    if isinstance(value, Path):
        yield place, value
    elif isinstance(value, BaseModel | dict):
        for key, item in dict(value).items():
            yield from named_files(item, (*place, key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from named_files(item, place)
