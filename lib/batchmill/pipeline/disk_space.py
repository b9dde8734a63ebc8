"""Whether the disk holds what a stage is about to write."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from batchmill.errors import InputError, log


def check_room(title: str, expected: int, store: Path, cache: Path) -> None:
    """Announce the `expected` bytes, or refuse them. A cache on another file system than the store needs a copy."""
    is_copied = store.stat().st_dev != cache.parent.stat().st_dev
    folders = [store, cache.parent] if is_copied else [store]
    for folder in folders:
        if (free := shutil.disk_usage(folder).free) < expected:
            raise InputError(
                f"{title} would write about {decimal(expected)}, and the disk of {folder} has {decimal(free)} free. "
                "Make room, build into another folder, or store less."
            )
    again = ", and as much again in the cache, which is on another file system than the store" if is_copied else ""
    log.warning("%s will write about %s%s", title, decimal(expected), again)
