"""The bytes of a version in a bucket. `RemoteFiles` takes the place of `LocalFiles`, and fetches what is asked for."""

import mmap
import os
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from batchmill.cache.checks import damage_error
from batchmill.cache.fetch_ahead import FETCH_THREADS, FetchAhead
from batchmill.cache.local_copy import LocalCopy, Need, Stamp, Use
from batchmill.cache.manifest import Manifest, Stored
from batchmill.columns.addresses import advise
from batchmill.columns.arrays import Array
from batchmill.columns.parts import TensorEntry, header_of, read_header
from batchmill.columns.table import Table
from batchmill.errors import CacheError
from batchmill.storage.files import digest_bytes
from batchmill.storage.forks import thread_lock
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import READS

HOLD_SECONDS = 0.5  # how long parts stay mapped under a tight budget, so that an idle process blocks no eviction
HEAD_BYTES = 4096  # they hold most headers

_tight: "weakref.WeakSet[RemoteFiles]" = weakref.WeakSet()


class RemoteFiles:
    """Any thread may call it. Whatever it gives was hashed by this process, or by one that forked it."""

    def __init__(self, remote: Remote, manifest: Manifest, copy: LocalCopy, room: int | None) -> None:
        """`room` is what the budget leaves for the version's files."""
        self.remote = remote
        self.copy = copy
        self.tight_room = room if room is not None and room < manifest.size else None  # if not all of them fit
        self.tables: list[weakref.ref[Table]] = []  # those that map its parts
        self._hashed: dict[str, Stamp] = {}
        self._passes: list[weakref.ref[FetchAhead]] = []
        self._unplanned: dict[str, int] = {}  # when each was last opened
        self._was_opened = False
        self._unmapper: threading.Thread | None = None
        if self.tight_room is not None:
            _tight.add(self)

    def header(self, file: Stored) -> dict[str, TensorEntry]:
        return header_of(self.open(file))

    def peek(self, file: Stored) -> dict[str, TensorEntry]:
        """The header without the rest of the part. It is only known to fit the part's size."""
        if not self.copy.has(file.path):
            with suppress(ValueError, FileNotFoundError):  # the whole part tells what is wrong
                head = (self.remote / file.path).read(0, min(HEAD_BYTES, file.size))
                return read_header(lambda count, start: head[start : start + count], file.size)
        return self.header(file)

    def open(self, file: Stored) -> Array:
        if self.tight_room is None:
            return self._data(file)
        if self._planned_need(file.path).use != Use.CLAIMED:
            self._unplanned[file.path] = time.monotonic_ns()
        data = self._data(file)
        self._unmap_soon()
        return data

    def is_sound(self, file: Stored) -> bool:
        return file.path in self._hashed

    def check(self, file: Stored) -> None:
        """Nothing is left to do, since no part is opened unchecked."""

    def check_all(self, files: Sequence[Stored]) -> None:
        with ThreadPoolExecutor(FETCH_THREADS) as pool:
            for _ in pool.map(lambda file: len(self._data(file)), files):
                pass

    def expect(self, files: Sequence[Stored], lead: int) -> FetchAhead:
        """These will be needed in this order. They are fetched and checked up to `lead` bytes ahead."""
        ahead = FetchAhead(self._fetch_ahead, files, lead, None if self.tight_room is None else self.copy)
        self._passes = [*(known for known in self._passes if known()), weakref.ref(ahead)]
        self._unplanned.clear()
        return ahead

    def release(self, file: Stored) -> None:
        """It may be evicted. If it stays, it is hashed anew before its next use."""
        self._hashed.pop(file.path, None)
        self._unplanned.pop(file.path, None)

    def unmap(self) -> None:
        """Views that are in use stay valid."""
        for reference in self.tables:
            if (table := reference()) is not None:
                table.close_all()

    def _data(self, file: Stored) -> Array:
        data = self._from_disk(file)
        if data is None:
            data = self._fetched(file, Use.RECENT)
        if data is None:
            self.unmap()
            data = self._fetched(file, Use.CLAIMED)
        if data is None:  # all of the budget is being read. Waiting for room could deadlock, so the disk is passed by
            data = np.frombuffer(self._download(file), np.uint8)
        return data

    def _fetch_ahead(self, file: Stored) -> bool:
        return self._fetched(file, Use.LATER) is not None

    def _fetched(self, file: Stored, up_to: Use) -> Array | None:
        """None if there is no room."""
        with self.copy.fetching(file.path):
            while (data := self._from_disk(file)) is None:  # again only if it was evicted the moment it arrived
                with self.copy.reserved(file.path, file.size, self._need, up_to) as has_room:
                    if not has_room:
                        return None
                    self._hashed[file.path] = self.copy.fill(file.path, self._download(file))
            return data

    def _from_disk(self, file: Stored) -> Array | None:
        """None if it is missing or damaged."""
        mapped = self.copy.map(file.path)
        if mapped is None:
            return None
        if self._hashed.get(file.path) != mapped.stamp:
            advise(mapped.data, mmap.MADV_SEQUENTIAL)
            if digest_bytes(mapped.data.data) != file.digest:
                self.copy.discard(file.path, mapped.stamp)
                return None
            self._hashed[file.path] = mapped.stamp
        advise(mapped.data, mmap.MADV_RANDOM)
        return mapped.data

    def _download(self, file: Stored) -> bytes:
        for _ in range(READS):
            try:
                data = (self.remote / file.path).read()
            except FileNotFoundError:
                raise CacheError(
                    f"{self.remote} lacks {file.path}. If `batchmill clean` removed this version, open the current "
                    f"one. Otherwise run `batchmill verify {self.remote}`, then build or push it again."
                ) from None
            if len(data) == file.size and digest_bytes(data) == file.digest:
                return data
        raise damage_error(self.remote, {file.path: f"did not match its digest in {READS} downloads"})

    def _planned_need(self, path: str) -> Need:
        passes = filter(None, (reference() for reference in self._passes))
        return max((ahead.need_of(path) for ahead in passes), default=Need(Use.NONE))

    def _need(self, path: str) -> Need:
        opened = self._unplanned.get(path)
        return max(self._planned_need(path), Need(Use.RECENT, opened) if opened else Need(Use.NONE))

    def _unmap_soon(self) -> None:
        with thread_lock("unmapper"):
            self._was_opened = True
            if not (self._unmapper and self._unmapper.is_alive()):
                self._unmapper = threading.Thread(target=self._keep_unmapping, name="batchmill-unmap", daemon=True)
                self._unmapper.start()

    def _keep_unmapping(self) -> None:
        while True:
            self._was_opened = False
            time.sleep(HOLD_SECONDS)
            self.unmap()
            with thread_lock("unmapper"):
                if not self._was_opened:
                    self._unmapper = None
                    return


def _unmap_inherited() -> None:
    """A forked child that never reads would otherwise keep its parent's parts on the disk."""
    for files in _tight:
        files.unmap()


os.register_at_fork(after_in_child=_unmap_inherited)
