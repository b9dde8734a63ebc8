"""A quick look at a file before it is read: whether it opens, and how it starts."""

import stat
from pathlib import Path

from batchmill.errors import InputError
from batchmill.storage.remote_path import RemotePath

LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def why_unreadable(path: Path) -> str | None:
    """Words that follow "which", or None for a file that can be opened."""
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            return f"cannot be read: it is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}"
        if not isinstance(path, RemotePath):
            path.open("rb", buffering=0).close()
    except FileNotFoundError:
        return "does not exist"
    except OSError as error:
        return f"cannot be read: {error.strerror or error}"
    return None


def starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def refuse_lfs_pointer(path: Path) -> None:
    if starts_with(path, LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
