"""Any number of named locks between the threads and processes of a node, as bytes of one file.

They die with their holder, and a forked child inherits none. A process loses them all when it closes any descriptor of
the file, so it opens that file once, and keeps it.
"""

import fcntl
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchmill.storage.files import digest_bytes
from batchmill.storage.forks import thread_lock

POLL_SECONDS = 0.002  # a blocking call would take two processes' threads for a deadlock
_NAME_DIGITS = 15  # of a name's digest, which then fits a file's offset

_by_inode: dict[tuple[int, int], "ByteLocks"] = {}


class ByteLocks:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    @classmethod
    def of(cls, path: Path) -> "ByteLocks":
        with thread_lock("byte locks"):
            if not path.exists() or _inode(path) not in _by_inode:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
                _by_inode[_inode(path)] = cls(descriptor)
            return _by_inode[_inode(path)]

    @contextmanager
    def alone(self, name: str) -> Iterator[None]:
        while not self._take(name, fcntl.LOCK_EX):
            time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            self.drop(name)

    def share(self, name: str) -> None:
        """Until `drop`. A name is either for this or for `alone`."""
        while not self._take(name, fcntl.LOCK_SH):
            time.sleep(POLL_SECONDS)

    def drop(self, name: str) -> None:
        with self._guard:
            self._holders[name] -= 1
            if self._holders[name] <= 0:
                del self._holders[name]
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, _offset(name))

    def is_held(self, name: str) -> bool:
        with self._guard:
            if not self._take(name, fcntl.LOCK_EX):
                return True
            self.drop(name)
            return False

    def _take(self, name: str, mode: int) -> bool:
        with self._guard:
            if mode == fcntl.LOCK_EX and name in self._holders:
                return False
            try:
                fcntl.lockf(self.descriptor, mode | fcntl.LOCK_NB, 1, _offset(name))
            except (BlockingIOError, PermissionError):
                return False
            self._holders[name] += 1
            return True

    def _forget(self) -> None:
        self._guard = threading.RLock()  # the garbage collector may close a loader, and so `drop`, at any point
        self._holders: Counter[str] = Counter()


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _offset(name: str) -> int:
    return int(digest_bytes(name.encode())[:_NAME_DIGITS], 16)
