"""Recipe keys that name files and folders.

A recipe that is read from its file is validated with a context, which holds that file's folder. One that is read back
from a manifest has no context: its paths are absolute, and need not exist any more.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PosixPath
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationInfo

from batchmill.errors import quoted
from batchmill.storage.paths import url_fault
from batchmill.storage.remote import is_url
from batchmill.storage.remote_path import RemotePath, named_url, path_of


def input_path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value:
        raise ValueError(f"should be a file name in quotes, not {quoted(value)}")
    return beside_recipe(value, info)


def _existing_folder(name: str, info: ValidationInfo) -> str:
    folder = beside_recipe(name, info)
    is_web = isinstance(folder, RemotePath) and folder.is_web  # where only files can be asked for
    if info.context and not is_web and not folder.is_dir():
        raise ValueError(f"names {folder}, which is no folder")
    return str(folder)


InputPath = Annotated[Path, BeforeValidator(input_path)]
Folder = Annotated[str, AfterValidator(_existing_folder)]


def beside_recipe(value: str, info: ValidationInfo) -> Path:
    """The absolute path of a name that starts at the recipe's folder, or the path of a URL."""
    if is_url(value):
        return named_url(value) if info.context else path_of(value)
    if fault := url_fault(value):
        raise ValueError(f"is {fault}")
    folder = info.context["folder"] if info.context else Path()
    path = _resolved(folder / os.path.expanduser(value))  # noqa: PTH111 (never raises)
    if info.context and (fault := not_utf8(path)):
        raise ValueError(f"names {fault}")
    return path


def _resolved(path: Path) -> Path:
    """Follow links. A link to a file keeps its own name, whose suffix may say how to read it."""
    if os.path.isfile(path):  # noqa: PTH113 (never raises)
        return Path(os.path.realpath(path.parent), path.name)
    return Path(os.path.realpath(path))


def not_utf8(path: Path) -> str | None:
    """Words that end a sentence and refuse this path, if manifests and messages cannot hold it."""
    if not re.search("[\ud800-\udfff]", str(path)):  # Python decodes a stray byte as a lone surrogate
        return None
    return f"{printable_path(str(path))}, whose path is not UTF-8. Rename that file or folder."


def printable_path(name: str) -> str:
    """Spell out the bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


class ListedLater(PosixPath):
    """A folder or a pattern whose files are too many to name in a manifest. The build lists them."""


class NamedFile(NamedTuple):
    place: tuple[str, ...]  # the recipe's keys that lead to it
    path: Path


def named_files(value: object, place: tuple[str, ...] = ()) -> Iterator[NamedFile]:
    """Every path in a recipe, or in one of its values."""
    if isinstance(value, Path) and not isinstance(value, ListedLater):
        yield NamedFile(place, value)
    elif isinstance(value, BaseModel | dict):
        for key, item in dict(value).items():
            yield from named_files(item, (*place, key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from named_files(item, place)
