"""What has changed since a cache was built: files, settings and libraries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError
from typing import Any, Literal

from batchmill.cache.manifest import Manifest
from batchmill.errors import LISTED, quoted
from batchmill.pipeline.keys import library_version
from batchmill.recipe import Recipe
from batchmill.recipe.file_keys import named_files
from batchmill.sources.inputs import Inputs
from batchmill.storage.remote_path import path_of

SHOWN_CHARS = 200  # of a setting's value


@dataclass(frozen=True)
class Change:
    sort: Literal["file", "setting", "library"]
    name: str
    description: str


def find_changes(last: Manifest, recipe: Recipe, inputs: Inputs) -> list[Change]:
    """A folder of images is compared only if `inputs` has scanned it."""
    return [*_files(last, recipe, inputs), *_settings(last, recipe), *_libraries(last)]


def _files(last: Manifest, recipe: Recipe, inputs: Inputs) -> Iterator[Change]:
    old_digests = {path_of(file.path): file.digest for file in last.lineage.inputs}
    named = [path for _, path in named_files(recipe)]
    hashed = {file.path for file in inputs.used()}
    for path in {*old_digests, *named} - hashed:
        if path.is_file():
            inputs.file(path)  # hashes it, and adds it to `used`
    known_digests = set(old_digests.values())
    for file in inputs.used():
        if file.path not in old_digests:
            if file.digest not in known_digests:  # else it has only moved
                yield Change("file", str(file.path), f"{file.path} is new")
        elif file.digest != old_digests[file.path]:
            edited = _first_names(inputs.edited_in.get(file.path, []))
            verb = "changed" if file.path in inputs.scripts else "has changed"
            yield Change("file", str(file.path), f"{file.path} {verb}{edited}")


def _first_names(names: Sequence[str]) -> str:
    """The end of a message about a folder, which names the first few files that were edited in it."""
    if not names:
        return ""
    more = ", ..." if len(names) > LISTED else ""
    return f": {', '.join(names[:LISTED])}{more}"


def _settings(last: Manifest, recipe: Recipe) -> Iterator[Change]:
    before = _by_dotted_key(last.recipe)
    now = _by_dotted_key(recipe.model_dump(mode="json", by_alias=True))
    for key in now | before:
        old, new = before.get(key), now.get(key)
        if old != new:
            yield Change("setting", key, f"`{key}` was {_shown(old)}, and is {_shown(new)}")


def _by_dotted_key(table: Mapping[str, Any], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _by_dotted_key(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _shown(value: object) -> str:
    return "not set" if value is None else quoted(value, most=SHOWN_CHARS)


def _libraries(last: Manifest) -> Iterator[Change]:
    for name, old in last.lineage.libraries.items():
        try:
            new = library_version(name)
        except PackageNotFoundError:
            new = "not installed"
        if new != old:
            yield Change("library", name, f"{name} was {old}, and is {new}")
