"""A process's local copies of files in a bucket, by digest. They lie in the temporary folder, and end with it."""

import fcntl
import functools
import itertools
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import NamedTuple

from batchmill.storage.files import fault_of, write_atomically
from batchmill.storage.forks import thread_lock
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import Damaged, copy_checked, discard_damaged

MOST_BYTES = 2 << 30  # it holds more only while that much is in use
PREFIX = "batchmill-scratch-"


class _Use(NamedTuple):
    tick: int
    size: int


class Scratch:
    """The file that was used longest ago goes first. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._folder: Path | None = None
        self._ticks = itertools.count()
        self._uses: dict[str, _Use] = {}  # by digest, the oldest first
        self._bytes = 0
        self._holds: set[int] = set()  # the tick at which each began

    @contextmanager
    def holding(self) -> Iterator[None]:
        """No file that is used from now on is removed before the end, since its user may open it at any time."""
        with self._lock:
            start = next(self._ticks)
            self._holds.add(start)
        try:
            yield
        finally:
            with self._lock:
                self._holds.remove(start)
                self._trim()

    def fetch(self, source: Remote, size: int, digest: str, rehash: bool = True) -> Path:
        """A file is hashed as it arrives. With `rehash`, so is a copy that is here already."""
        path = self._use(digest, size)
        if not fault_of(path, size, digest if rehash else None):
            return path
        try:
            copy_checked(source, path, size, digest, durable=False)
        except Damaged as fault:
            raise discard_damaged(source, fault) from None
        return path

    def send(self, pieces: Sequence[bytes | memoryview], digest: str, target: Remote) -> None:
        """The copy stays, as a later shard may run here too."""
        with self.holding():
            path = self._use(digest, sum(map(len, pieces)))
            write_atomically(path, *pieces, durable=False)
            target.upload(path)

    def folder(self) -> Path:
        """Other temporary files belong here too, so that a killed process leaves none for good."""
        with self._lock:
            self._folder = self._folder or _new_folder()
            return self._folder

    def _use(self, digest: str, size: int) -> Path:
        with self._lock:
            if not self._uses.pop(digest, None):
                self._bytes += size
            self._trim()
            self._uses[digest] = _Use(next(self._ticks), size)
            return self.folder() / digest

    def _trim(self) -> None:
        while self._uses and self._bytes > MOST_BYTES:
            digest, use = next(iter(self._uses.items()))
            if self._holds and use.tick > min(self._holds):
                return
            (self.folder() / digest).unlink(missing_ok=True)
            del self._uses[digest]
            self._bytes -= use.size


_of_process = functools.cache(lambda _process_id: Scratch())


def own_scratch() -> Scratch:
    with thread_lock("scratch"):
        return _of_process(os.getpid())


def remove_abandoned() -> None:
    """The folders of processes that were killed. One that lives keeps its folder locked."""
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is locked, gone, or another user's
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(descriptor)


def _new_folder() -> Path:
    remove_abandoned()
    unnamed = Path(tempfile.mkdtemp())
    fcntl.flock(os.open(unnamed, os.O_RDONLY), fcntl.LOCK_EX)  # before anyone can find it, and never closed
    folder = unnamed.rename(unnamed.with_name(PREFIX + uuid.uuid4().hex))
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)  # unlike `atexit`, it also runs in a Dask worker
    return folder
