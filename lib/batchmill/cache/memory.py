"""How much memory a cache's pages can have."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

GROUPS = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")


@functools.cache
def memory_bytes() -> int:
    """The machine's memory, or the limit of this process's container or job if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # a group without a limit has no file, or "max" in it
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield GROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield GROUPS / "memory" / folder / "memory.limit_in_bytes"
