"""Whether the disk holds what a stage is about to write."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from batchmill.errors import InputError, log


def check_room(title: str, expected: int, store: Path, cache: Path) -> None:
    """On another file system than the store, the cache takes a copy."""
    copied = store.stat().st_dev != cache.parent.stat().st_dev
    for folder in [store, *[cache.parent] * copied]:
        if (free := shutil.disk_usage(folder).free) < expected:
            raise InputError(
                f"{title} would write about {decimal(expected)}, and the disk of {folder} has {decimal(free)} free. "
                "Make room, build into another folder, or store less."
            )
    again = ", and as much again in the cache, which is on another file system than the store" * copied
    log.warning("%s will write about %s%s", title, decimal(expected), again)
