"""What files take on a disk, and what is read from it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

IO_COUNTS = Path("/proc/self/io")


def size_of(folder: Path) -> int:
    """By inode, so that a file counts once if it has several hard links, or is renamed meanwhile."""
    sizes = {}
    for file in [file for file in folder.rglob("*") if not file.is_dir()]:
        with suppress(FileNotFoundError):
            status = file.stat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def evict(files: Iterable[Path]) -> None:
    for file in files:
        with file.open("rb") as opened:
            os.fdatasync(opened)
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read() -> int:
    counts = dict(line.split(": ") for line in IO_COUNTS.read_text().splitlines())
    return int(counts["read_bytes"])
