"""The keys that every recipe has, and reading a recipe file."""

import math
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from batchmill.errors import InputError, bullets, quoted
from batchmill.paths import url_fault
from batchmill.recipe_errors import explain
from batchmill.registry import find_kind, kind_names
from batchmill.sources.nesting import PastLimit, parse_toml

DEFAULT_FILE = "recipe.toml"
MAX_RECIPE_BYTES = 1 << 20
MAX_SAMPLE_VALUES = 1 << 26  # in one tensor of one sample


def not_utf8(path: Path) -> str | None:
    """The end of a sentence, if manifests and messages cannot hold this path."""
    if not re.search("[\ud800-\udfff]", str(path)):
        return None
    return f"{_printable(str(path))}, whose path is not UTF-8. Rename that file or folder."


def _printable(name: str) -> str:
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


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name) or len(name.encode()) > 200:
        raise ValueError(f"is {quoted(name)}; it should have 1 to 200 bytes, no slash and no leading dot")
    return name


def check_sample_size(sizes: dict[str, int], most: int = MAX_SAMPLE_VALUES) -> None:
    """For keys that are each in range, and whose product is the size of a tensor."""
    if (values := math.prod(sizes.values())) > most:
        keys = " times ".join(f"`{key}`" for key in sizes)
        raise ValueError(f"{keys} is {values:,} values in a sample, past the limit of {most:,}; lower one")


InputPath = Annotated[Path, BeforeValidator(input_path)]
Folder = Annotated[str, AfterValidator(_folder)]
Name = Annotated[str, AfterValidator(_plain_name)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """A table of a recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Freeze(Settings):
    split: str = Field("train", description="The split whose batches are written.")
    batch_size: int = Field(ge=1, lt=2**31, description="Samples in a batch; an epoch's last may have fewer.")
    epochs: int = Field(1, ge=1, le=10_000, description="Raising it builds only the new ones.")
    seed: int = Field(0, ge=0, lt=2**63, description="The loader's seed.")


class Recipe(Settings):
    """A kind adds its own keys and `splits`, and narrows `augment`."""

    kind: str = Field(description="The kind of dataset.")
    name: Name = Field(description="The cache's folder name; by default the recipe's stem, or its folder's name.")
    max_bad_rows: Share = Field(0.0, description="The share of a split that may be left out.")
    augment: Settings = Settings()
    freeze: Freeze | None = Field(None, description="Also write finished, shuffled, augmented batches.")


def load_recipe(path: Path) -> Recipe:
    """Read and check a recipe, or a folder's `recipe.toml`. Every file that it names must exist."""
    path = Path(os.path.abspath(path / DEFAULT_FILE if path.is_dir() else path))  # noqa: PTH100 (keeps a link's name)
    if fault := not_utf8(path):
        raise InputError(f"the recipe is {fault}")
    text, keys = read_toml(path)
    if not isinstance(keys.get("kind"), str):
        raise InputError(f'{path}: a recipe starts with its kind, such as `kind = "{kind_names()[0]}"`')
    try:
        model = find_kind(keys["kind"]).recipe
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    try:
        recipe = model.model_validate({"name": _default_name(path)} | keys, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path} needs correcting:{bullets(explain(error, model, text))}") from None
    if missing := [fault for place, file in named_files(recipe) if (fault := _unreadable(place, file))]:
        raise InputError(f"{path} names files that cannot be read; paths start at its folder:{bullets(missing)}")
    return recipe


def cache_name(path: Path) -> str:
    """The name that a recipe file builds under, even if the recipe is otherwise wrong."""
    with suppress(InputError):
        if isinstance(name := read_toml(path)[1].get("name"), str):
            return name
    return _printable(_default_name(Path(os.path.normpath(path))))


def _default_name(path: Path) -> str:
    return path.parent.name if path.name == DEFAULT_FILE else path.stem


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise InputError(f"{path} is over 1 MiB, so it is no recipe. Give the TOML file that describes the data.")
        text = path.read_text(encoding="utf-8-sig")
        return text, parse_toml(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a recipe; `batchmill init KIND` makes one.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the recipe as UTF-8.") from None
    except PastLimit as error:
        raise InputError(f"{path} {error}. Give the TOML file that describes the data.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None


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


def _unreadable(place: tuple[str, ...], file: Path) -> str | None:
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
