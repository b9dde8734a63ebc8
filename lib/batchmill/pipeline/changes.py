"""What has changed since a cache was built: files, settings and libraries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import Any, Literal

from batchmill.cache.manifest import Manifest
from batchmill.errors import LISTED, quoted
from batchmill.pipeline.keys import library_version
from batchmill.recipe import Recipe
from batchmill.recipe.file_keys import named_files
from batchmill.sources.inputs import Inputs


@dataclass(frozen=True)
class Change:
    sort: Literal["file", "setting", "library"]
    name: str
    description: str


def find_changes(last: Manifest, recipe: Recipe, inputs: Inputs) -> list[Change]:
    """A folder of images is compared only if `inputs` has scanned it."""
    return [*_files(last, recipe, inputs), *_settings(last, recipe), *_libraries(last)]


def _files(last: Manifest, recipe: Recipe, inputs: Inputs) -> Iterator[Change]:
    before = {Path(file.path): file.digest for file in last.lineage.inputs}
    for path in {*before, *(path for _, path in named_files(recipe))} - {file.path for file in inputs.used()}:
        if path.is_file():
            inputs.file(path)
    known = set(before.values())
    for file in inputs.used():
        if file.path not in before and file.digest not in known:
            yield Change("file", str(file.path), f"{file.path} is new")
        elif file.digest != before.get(file.path, file.digest):
            names = inputs.edited_in.get(file.path, [])
            detail = f": {', '.join(names[:LISTED])}{', ...' * (len(names) > LISTED)}" if names else ""
            yield Change("file", str(file.path), f"{file.path} has changed{detail}")


def _settings(last: Manifest, recipe: Recipe) -> Iterator[Change]:
    before, now = dict(_flat(last.recipe)), dict(_flat(recipe.model_dump(mode="json", by_alias=True)))
    for key in now | before:
        if (old := before.get(key)) != (new := now.get(key)):
            yield Change("setting", key, f"`{key}` was {_shown(old)}, and is {_shown(new)}")


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _shown(value: object) -> str:
    return "not set" if value is None else quoted(value, most=200)


def _libraries(last: Manifest) -> Iterator[Change]:
    for name, old in last.lineage.libraries.items():
        try:
            new = library_version(name)
        except PackageNotFoundError:
            new = "not installed"
        if new != old:
            yield Change("library", name, f"{name} was {old}, and is {new}")
