"""Cleaning every cache in a folder, and then their store. Whatever a build holds is left for next time."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from batchmill.cache.manifest import CURRENT, Lineage, NewerFormat
from batchmill.errors import CacheError, InputError, bullets, counted
from batchmill.pipeline.cleaning.buckets import caches_among, clean_bucket_cache, clean_bucket_store
from batchmill.pipeline.cleaning.caches import CleanedCache, clean_cache
from batchmill.pipeline.cleaning.removal import Removal
from batchmill.pipeline.cleaning.store import clean_store
from batchmill.pipeline.destination import DAY_SECONDS, Destination, cache_lock, store_lock
from batchmill.pipeline.store import RECEIPTS
from batchmill.storage.locks import Busy, locked, refuse_to_wait
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import Place


@dataclass(frozen=True)
class Cleaned:
    """What one cleaning did, or would do in a dry run."""

    dry_run: bool
    versions: dict[str, int]  # how many were removed, by cache
    files: int
    freed: int  # bytes
    left: list[str]  # what was passed over, and why

    def __str__(self) -> str:
        remove, free = ("Would remove", "free") if self.dry_run else ("Removed", "freed")
        lines = [f"{remove} {counted(count, 'old version')} of {name}" for name, count in self.versions.items()]
        total = f"{remove} {counted(self.files, 'file')}, and {free} {decimal(self.freed)}"
        return "\n".join([*lines, *(f"Left {reason}" for reason in self.left), total])


def caches_in(out: Place) -> Sequence[Place]:
    try:
        names = out.names() if isinstance(out, Remote) else [entry.name for entry in out.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{out} is no folder. `--out` should name the folder that holds the caches.") from None
    if CURRENT in names:
        raise InputError(f"{out} is one cache. `--out` should name the folder that holds it: {out.parent}")
    if isinstance(out, Remote):
        return caches_among([out / name for name in names if not name.startswith(".")])
    return sorted(file.parent for file in out.glob(f"[!.]*/{CURRENT}"))


def clean(destination: Destination, keep_days: float, dry_run: bool) -> Cleaned:
    if not 0 <= keep_days < math.inf:
        raise InputError(f"`--keep-days` should be 0 or more, not {keep_days:g}")
    cleaning = _Cleaning(destination, time.time() - keep_days * DAY_SECONDS, dry_run)
    for folder in caches_in(destination.out):
        cleaning.visit_cache(folder)
    cleaning.visit_store()
    return cleaning.result()


class _Cleaning:
    """Takes the locks, and keeps account. The caches come first, since they tell what the store must keep."""

    def __init__(self, destination: Destination, cutoff: float, dry_run: bool) -> None:
        self._destination = destination
        self._cutoff = cutoff
        self._dry_run = dry_run
        self._removal = Removal(dry_run)
        self._kept: list[Lineage] = []
        self._versions_removed: dict[str, int] = {}
        self._left: list[str] = []
        self._saw_newer_format = False

    def visit_cache(self, folder: Place) -> None:
        if isinstance(folder, Path) and folder.is_symlink():  # it is cleaned with the folder that really holds it
            self._left.append(f"{folder}, which is a link")
            return
        try:
            cleaned = self._clean_cache(folder)
        except Busy:
            self._left.append(f"{folder}, which is being built")
        except CacheError as error:
            self._left.append(f"{folder} as it is: {error}")
            if isinstance(error, NewerFormat):
                self._saw_newer_format = True
        else:
            self._kept += [manifest.lineage for manifest in cleaned.kept]
            if cleaned.versions_removed:
                self._versions_removed[folder.name] = cleaned.versions_removed

    def visit_store(self) -> None:
        """A store that a newer batchmill has used is left alone, since this one may not understand it."""
        store = self._destination.store
        if self._saw_newer_format:
            return
        try:
            recent_bytes = self._clean_store(store)
        except Busy:
            self._left.append(f"{store}, which a build is using")
            return
        if recent_bytes:
            size = decimal(recent_bytes)
            limit = "`--keep-days`" if isinstance(store, Path) else "`--keep-days` or than a day"
            self._left.append(f"{size} in the store that no cache uses, as it is newer than {limit}")

    def result(self) -> Cleaned:
        left = list(self._left)
        if self._removal.refused:
            left.append(f"what could not be removed:{bullets(self._removal.refused)}")
        return Cleaned(self._dry_run, self._versions_removed, self._removal.files, self._removal.freed, left)

    def _clean_cache(self, folder: Place) -> CleanedCache:
        if isinstance(folder, Remote):
            return clean_bucket_cache(folder, self._cutoff, self._removal)
        with self._exclusively(cache_lock(folder)):
            return clean_cache(folder, self._cutoff, self._removal)

    def _clean_store(self, store: Place) -> int:
        if isinstance(store, Remote):
            return clean_bucket_store(store, self._kept, self._cutoff, self._removal)
        if not (store / RECEIPTS).is_dir():
            return 0
        with self._exclusively(store_lock(store)):
            return clean_store(store, self._kept, self._cutoff, self._removal)

    def _exclusively(self, lock: Path) -> AbstractContextManager[None]:
        if self._dry_run and not lock.exists():  # taking the lock would write its file
            return nullcontext()
        return locked(lock, when_busy=refuse_to_wait)
