"""An entry of `files` in the format `files`, where each file is a row."""

import glob
import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from pydantic import ValidationInfo

from batchmill.errors import InputError, quoted
from batchmill.recipe.file_keys import ListedLater, beside_recipe, input_path, not_utf8
from batchmill.sources.folders import entries, is_leftover
from batchmill.tabular.file_entries import is_pattern

WHOLE_FILES = "files"


class FileTree(ListedLater):
    top: Path  # the deepest folder that the entry spells out
    written: Path  # that folder as the recipe has it
    pattern: str  # from there on

    def names(self) -> list[str]:
        """Of its files, from `top`, in sorted order. A folder that matches stands for all that is in it."""
        matches = glob.glob(self.pattern, root_dir=self.top, recursive=True) if self.pattern else [""]  # noqa: PTH207
        names: set[str] = set()
        for match in matches:
            if fault := not_utf8(Path(match)):
                raise InputError(f"{self.top} holds {fault}")
            if any(map(is_leftover, match.split("/"))):
                continue
            if not os.path.isdir(f"{self.top}/{match}"):  # noqa: PTH112 (a Path for each file would double the time)
                names.add(match)
            elif not self.pattern.endswith("**"):  # that pattern matches their files itself
                names.update(names_below(self.top, Path(match)))
        return sorted(names)


def file_tree(entry: object, info: ValidationInfo) -> FileTree:
    """A recipe's validator asks, so faults are ValueErrors. A real name wins over a pattern."""
    path = input_path(entry, info)
    parts = Path(str(entry)).parts
    if path.is_dir():
        fixed, pattern = parts, ""
    elif path.exists():
        fixed, pattern = parts[:-1], glob.escape(parts[-1])
    elif is_pattern(str(entry)):
        fixed = tuple(takewhile(lambda part: not is_pattern(part), parts))
        pattern = "/".join(parts[len(fixed) :])
    else:
        raise ValueError(f"names {path}, which does not exist")
    tree = FileTree(path)
    tree.written = Path(*fixed)
    tree.top = beside_recipe(str(tree.written), info)
    tree.pattern = pattern
    if pattern and not any(glob.iglob(pattern, root_dir=tree.top, recursive=True)):  # noqa: PTH207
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
