"""Whether the disk holds what a stage is about to write."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from batchmill.errors import InputError, log
from batchmill.storage.transfers import Place


def check_room(title: str, expected: int, store: Place, cache: Place) -> None:
    """Announce the `expected` bytes, or refuse them. A cache on another file system than the store needs a copy."""
    on_disks = [folder for folder in (cache.parent, store) if isinstance(folder, Path)]
    by_device = {folder.stat().st_dev: folder for folder in on_disks}
    is_copied = len(on_disks) < 2 or len(by_device) > 1
    for folder in reversed(by_device.values()):
        if (free := shutil.disk_usage(folder).free) < expected:
            raise InputError(
                f"{title} would write about {decimal(expected)}, and the disk of {folder} has {decimal(free)} free. "
                "Make room, build into another folder, or store less."
            )
    again = ", and as much again in the cache" if is_copied else ""
    if len(by_device) > 1:
        again += ", which is on another file system than the store"
    log.warning("%s will write about %s%s", title, decimal(expected), again)
