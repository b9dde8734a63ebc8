"""From an entry of a recipe's `files` to the files that it means."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from pydantic import ValidationInfo

from batchmill.errors import quoted
from batchmill.recipe.file_keys import input_path
from batchmill.storage.remote_path import RemotePath, matching_names
from batchmill.tabular.partitions import with_partitions
from batchmill.tabular.table_folders import files_in, is_hidden, is_marker


def paths_of(entry: object, info: ValidationInfo) -> list[Path]:
    """The file that an entry names, those of its folder, or those that match it. A real name wins over a pattern."""
    path = input_path(entry, info)
    if info.context is None:  # a manifest's recipe has no context, and names only files
        return [path]
    if isinstance(path, RemotePath):
        return _objects_of(path)
    folder = info.context["folder"]
    written = Path(os.path.expanduser(str(entry)))  # noqa: PTH111 (never raises)
    if is_pattern(str(entry)) and not path.exists():
        names = _matches(str(entry), str(written), folder)
        fixed_folders = len(fixed_parts(written.parts))
    elif path.is_dir():
        names = [written / name for name in files_in(path)]
        fixed_folders = len(written.parts)
    else:
        return [with_partitions(path, written, len(written.parts))]
    return [with_partitions(input_path(str(folder / name), info), name, fixed_folders) for name in names]


def _objects_of(path: RemotePath) -> list[Path]:
    top = fixed_folder(path)
    if top != path and not path.exists():
        names = _matches(str(path), str(path.relative_to(top)), top)
    elif path.is_dir():
        top, names = path, files_in(path)
    else:
        return [with_partitions(path, path, len(path.parts))]
    return [with_partitions(top / name, top / name, len(top.parts)) for name in names]


def fixed_folder(path: RemotePath) -> RemotePath:
    """What stands before the first wildcard, which is then listed. Without one, that is the path itself."""
    top = RemotePath(*path.parts[:2], *fixed_parts(path.parts[2:]))
    if top != path:
        top.list_below()
    return top


def fixed_parts(parts: Sequence[str]) -> tuple[str, ...]:
    """Those before the first that has a wildcard."""
    return tuple(takewhile(lambda part: not is_pattern(part), parts))


def is_pattern(name: str) -> bool:
    return any(wildcard in name for wildcard in "*?[")


def _matches(entry: str, pattern: str, start: Path) -> list[Path]:
    """The files that match. If only folders do, their files."""
    found = sorted(matching_names(pattern, start))
    names = [name for name in map(Path, found) if not is_marker(name)]
    files = [name for name in names if not (start / name).is_dir()]
    if not files:
        for name in names:
            if not is_hidden(name.name):
                files += [name / inner for inner in files_in(start / name)]
    if not files:
        raise ValueError(f"has the pattern {quoted(entry)}, which no file matches; patterns start at {start}")
    return files
