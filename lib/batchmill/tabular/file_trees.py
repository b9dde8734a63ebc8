"""An entry of `files` in the format `files`, where each file is a row."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationInfo

from batchmill.errors import InputError, quoted
from batchmill.recipe.file_keys import ListedLater, beside_recipe, input_path, not_utf8
from batchmill.sources.folder_entries import entries, is_leftover
from batchmill.storage.remote_path import RemotePath, matching_names
from batchmill.tabular.file_entries import fixed_folder, fixed_parts, is_pattern

WHOLE_FILES = "files"


class FileTree(ListedLater):
    top: Path  # the deepest folder that the entry spells out
    written: Path  # that folder as the recipe has it
    pattern: str  # from there on

    def names(self) -> list[str]:
        """Of its files, from `top`, in sorted order. A folder that matches stands for all that is in it."""
        matches = matching_names(self.pattern, self.top) if self.pattern else [""]
        names: set[str] = set()
        for match in matches:
            if fault := not_utf8(Path(match)):
                raise InputError(f"{self.top} holds {fault}")
            if any(map(is_leftover, match.split("/"))):
                continue
            if not self._is_folder(match):
                names.add(match)
            elif not self.pattern.endswith("**"):  # that pattern matches their files itself
                names.update(names_below(self.top, Path(match)))
        return sorted(names)

    def _is_folder(self, name: str) -> bool:
        return os.path.isdir(f"{self.top}/{name}")  # noqa: PTH112 (a Path for each file would double the time)


class _ObjectTree(RemotePath, FileTree):
    def _is_folder(self, name: str) -> bool:
        return (self.top / name).is_dir()


def file_tree(entry: object, info: ValidationInfo) -> FileTree:
    """A recipe's validator asks, so faults are ValueErrors. A real name wins over a pattern."""
    path = input_path(entry, info)
    if isinstance(path, RemotePath):
        fixed_folder(path)
    parts = path.parts if isinstance(path, RemotePath) else Path(str(entry)).parts
    if path.is_dir():
        fixed, pattern = parts, ""
    elif path.exists():
        fixed, pattern = parts[:-1], glob.escape(parts[-1])
    elif is_pattern(str(entry)):
        fixed = fixed_parts(parts)
        pattern = "/".join(parts[len(fixed) :])
    else:
        raise ValueError(f"names {path}, which does not exist")
    tree: FileTree
    if isinstance(path, RemotePath):
        tree = path.as_a(_ObjectTree)
        tree.written = tree.top = RemotePath(*fixed)
    else:
        tree = FileTree(path)
        tree.written = Path(*fixed)
        tree.top = beside_recipe(str(tree.written), info)
    tree.pattern = pattern
    if pattern and not any(matching_names(pattern, tree.top)):
        raise ValueError(f"has the pattern {quoted(entry)}, which no file matches in {tree.top}")
    return tree


def names_below(top: Path, folder: Path = Path(), above: Sequence[Path] = ()) -> Iterator[str]:
    """The files in `top / folder` and below, without hidden ones and what tools leave."""
    real_folder = (top / folder).resolve()
    if real_folder in above:  # a link leads back up
        return
    listing = entries(top / folder)
    prefix = f"{folder}/" if folder.parts else ""
    yield from (prefix + name for name in listing.files if not _is_passed_over(name))
    for name in listing.folders:
        if not _is_passed_over(name):
            yield from names_below(top, folder / name, [*above, real_folder])


def _is_passed_over(name: str) -> bool:
    return name.startswith(".") or is_leftover(name)
