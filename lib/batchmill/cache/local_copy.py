"""The folder in which the processes of a node keep what they have fetched of one remote cache.

Room is reserved before a download starts, by a partial file of the full size. A removed file would still fill the disk
while it is mapped, so each map holds a shared lock on its file, and a locked file is never evicted.
"""

import fcntl
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from batchmill.cache.byte_locks import ByteLocks
from batchmill.columns.addresses import map_descriptor
from batchmill.columns.arrays import Array

LOCKS = "locks"  # it also holds a count of the folder's bytes, which may be too high, and spares most scans
PARTIAL = ".partial"
SPARE_SHARE = 32  # an eviction also frees the budget divided by this, of files that nobody needs
_COUNT_BYTES = 8
_ROOM = "room"


class Use(IntEnum):
    """In the order of eviction."""

    NONE = 0
    LATER = 1  # a loader will come to it
    RECENT = 2  # it was read though no loader had planned that, as shared tables are
    CLAIMED = 3  # a loader on this node uses it, or is about to


class Need(NamedTuple):
    use: Use
    urgency: int = 0


class Stamp(NamedTuple):
    """It changes when a file is written or replaced."""

    inode: int
    size: int
    written: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class Mapped(NamedTuple):
    data: Array
    stamp: Stamp


class LocalCopy:
    """Paths are those within the folder."""

    def __init__(self, folder: Path, budget: int | None, kept: Collection[str] = ()) -> None:
        """The `kept` paths are never evicted."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.budget = budget
        self._kept = {LOCKS, *kept}
        self._locks = ByteLocks.of(folder / LOCKS)

    def has(self, path: str) -> bool:
        return (self.folder / path).exists()

    def map(self, path: str) -> Mapped | None:
        """None if it is not here."""
        try:
            descriptor = os.open(f"{self.folder}/{path}", os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)  # the map keeps it once the descriptor is closed
            status = os.fstat(descriptor)
            return Mapped(map_descriptor(descriptor, path), Stamp.of(status)) if status.st_nlink else None
        finally:
            os.close(descriptor)

    def discard(self, path: str, stamp: Stamp) -> None:
        """Unless another process has replaced it already."""
        with self._locks.alone(_ROOM), suppress(FileNotFoundError):
            if Stamp.of((self.folder / path).stat()) == stamp:
                (self.folder / path).unlink()

    def claim(self, path: str) -> None:
        self._locks.share(f"claim {path}")

    def unclaim(self, path: str) -> None:
        self._locks.drop(f"claim {path}")

    def fetching(self, path: str) -> AbstractContextManager[None]:
        """The sole right to fetch this file. `reserved` and `fill` need it."""
        return self._locks.alone(f"fetch {path}")

    @contextmanager
    def reserved(self, path: str, size: int, need_of: Callable[[str], Need], up_to: Use) -> Iterator[bool]:
        """Gives whether there is room, after evicting files whose use is `up_to` this."""
        partial = self.folder / (path + PARTIAL)
        try:
            with self._locks.alone(_ROOM):
                partial.unlink(missing_ok=True)  # of a killed process
                used = int.from_bytes(os.pread(self._locks.descriptor, _COUNT_BYTES, 0))
                if not self._fits(used + size):
                    used = self._evict(size, need_of, up_to)
                has_room = self._fits(used + size)
                self._record(used + size if has_room else used)
                if has_room:
                    partial.parent.mkdir(parents=True, exist_ok=True)
                    with partial.open("wb") as file:
                        file.truncate(size)
            yield has_room
        finally:
            partial.unlink(missing_ok=True)

    def fill(self, path: str, data: bytes) -> Stamp:
        """It is not flushed, since every process hashes a file before it reads from it."""
        partial = self.folder / (path + PARTIAL)
        try:
            with partial.open("r+b") as file:
                file.write(data)
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}; see `local` and `disk_budget`", str(partial)) from None
        stamp = Stamp.of(partial.stat())
        with self._locks.alone(_ROOM):  # or a scan could miss both names
            partial.replace(self.folder / path)
        return stamp

    def put(self, path: str, data: bytes) -> None:
        """If there is room, and it is not here already."""
        with self.fetching(path):
            if self.has(path) and (self.folder / path).read_bytes() == data:
                return
            (self.folder / path).unlink(missing_ok=True)
            with self.reserved(path, len(data), _unneeded, Use.CLAIMED) as has_room:
                if has_room:
                    self.fill(path, data)

    def trim(self) -> None:
        """Count anew, and come within the budget, which may have been larger before."""
        with self._locks.alone(_ROOM):
            self._record(0)  # so that the count's own bytes are counted
            self._record(self._evict(0, _unneeded, Use.CLAIMED))

    def _fits(self, used: int) -> bool:
        return self.budget is None or used <= self.budget

    def _record(self, used: int) -> None:
        os.pwrite(self._locks.descriptor, used.to_bytes(_COUNT_BYTES), 0)

    def _evict(self, size: int, need_of: Callable[[str], Need], up_to: Use) -> int:
        """Try to make room for so many bytes. Gives those that are then in use."""
        stamps = dict(self._scan(self.folder, ""))
        for path in [path for path in stamps if path.endswith(PARTIAL)]:
            if not self._locks.is_held(f"fetch {path.removesuffix(PARTIAL)}"):
                (self.folder / path).unlink(missing_ok=True)
                del stamps[path]
        used = sum(stamp.size for stamp in stamps.values())
        if self._fits(used + size):
            return used

        spare = (self.budget or 0) // SPARE_SHARE
        needs = {path: need_of(path) for path in stamps.keys() - self._kept if not path.endswith(PARTIAL)}
        for path, need in needs.items():
            if need.use < Use.CLAIMED and self._locks.is_held(f"claim {path}"):
                needs[path] = Need(Use.CLAIMED)
        for path in sorted(needs, key=lambda path: (needs[path], stamps[path].written)):
            wanted = size + spare if needs[path].use == Use.NONE else size
            if needs[path].use > up_to or self._fits(used + wanted):
                break
            if self._remove_unless_mapped(path):
                used -= stamps[path].size
        return used

    def _scan(self, folder: Path, prefix: str) -> Iterator[tuple[str, Stamp]]:
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from self._scan(Path(entry.path), f"{prefix}{entry.name}/")
                continue
            with suppress(FileNotFoundError):  # a download was given up
                yield prefix + entry.name, Stamp.of(entry.stat())

    def _remove_unless_mapped(self, path: str) -> bool:
        with suppress(FileNotFoundError), (self.folder / path).open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (self.folder / path).unlink()
            except BlockingIOError:
                return False
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may have the descriptor
        return True


def _unneeded(_path: str) -> Need:
    return Need(Use.NONE)
