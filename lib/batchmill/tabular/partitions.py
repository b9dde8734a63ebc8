"""Folder names such as `label=neg`, which give a column to the files below them."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PosixPath
from urllib.parse import unquote

from batchmill.errors import InputError, quoted
from batchmill.storage.remote_path import RemotePath

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class PartitionedPath(PosixPath):
    """A file's path that remembers the partitions through which the recipe reached it. The path alone cannot tell."""

    partitions: Sequence[str] = ()


class _PartitionedObject(RemotePath, PartitionedPath):
    pass


def with_partitions(path: Path, spelled: Path, fixed_folders: int) -> Path:
    """`spelled` is the file's name as the recipe's entry starts it, of which the entry fixes that many folders.

    Of the fixed ones only the partitions at their end count: `label=neg` in `data/label=neg/*`, but not `run=3` in
    `run=3/data/*`.
    """
    folders = spelled.parent.parts
    fixed = list(takewhile(is_partition, reversed(folders[:fixed_folders])))
    partitions = [*reversed(fixed), *filter(is_partition, folders[fixed_folders:])]
    return partitioned(path, partitions)


def partitioned(path: Path, partitions: Sequence[str]) -> Path:
    if not partitions:
        return path
    remembering = path.as_a(_PartitionedObject) if isinstance(path, RemotePath) else PartitionedPath(path)
    remembering.partitions = partitions
    return remembering


def partitions_of(path: Path) -> Sequence[str]:
    return path.partitions if isinstance(path, PartitionedPath) else ()


def is_partition(folder_name: str) -> bool:
    return "=" in folder_name[1:]


def folder_columns(path: Path) -> dict[str, str | None]:
    """The value of each column that the file's folders give. Of two with one name, the inner folder wins."""
    columns = {}
    for folder_name in partitions_of(path):
        try:
            name, value = (unquote(part, errors="strict") for part in folder_name.split("=", 1))
        except UnicodeError:
            raise InputError(f"{path}: the escapes in {quoted(folder_name)} are not UTF-8. Rename it.") from None
        columns[name] = None if value == HIVE_NULL else value
    return columns
