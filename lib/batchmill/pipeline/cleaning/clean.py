"""Cleaning every cache in a folder, and then their store. Whatever a build holds is left for next time."""

import math
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from batchmill.cache.manifest import CURRENT, Manifest, NewerFormat
from batchmill.errors import CacheError, InputError, bullets, counted
from batchmill.pipeline.cleaning.caches import clean_cache
from batchmill.pipeline.cleaning.removal import Removal
from batchmill.pipeline.cleaning.store import clean_store
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.store import Store
from batchmill.storage.locks import Busy, locked, refuse_to_wait

DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Cleaned:
    dry_run: bool
    versions: dict[str, int]  # how many went, by cache
    files: int
    freed: int
    left: list[str]  # what was passed over, and why

    def __str__(self) -> str:
        remove, free = ("Would remove", "free") if self.dry_run else ("Removed", "freed")
        lines = [f"{remove} {counted(count, 'old version')} of {name}" for name, count in self.versions.items()]
        total = f"{remove} {counted(self.files, 'file')}, and {free} {decimal(self.freed)}"
        return "\n".join([*lines, *(f"Left {reason}" for reason in self.left), total])


def caches_in(out: Path) -> list[Path]:
    if not out.is_dir():
        raise InputError(f"{out} is no folder. `--out` should name the folder that holds the caches.")
    if (out / CURRENT).exists():
        raise InputError(f"{out} is one cache. `--out` should name the folder that holds it: {out.parent}")
    return sorted(file.parent for file in out.glob(f"[!.]*/{CURRENT}"))


def clean(destination: Destination, keep_days: float, dry_run: bool) -> Cleaned:
    if not 0 <= keep_days < math.inf:
        raise InputError(f"`--keep-days` should be 0 or more, not {keep_days:g}")
    cutoff, removal, store = time.time() - keep_days * DAY_SECONDS, Removal(dry_run), Store(destination.store)
    kept, versions, left, is_store_known = list[Manifest](), {}, [], True

    def alone(lock: Path) -> AbstractContextManager[None]:
        return nullcontext() if dry_run and not lock.exists() else locked(lock, when_busy=refuse_to_wait)

    for folder in caches_in(destination.out):
        if folder.is_symlink():  # it is cleaned with the folder that really holds it
            left.append(f"{folder}, which is a link")
            continue
        try:
            with alone(destination.cache_lock(folder.name)):
                staying, versions[folder.name] = clean_cache(folder, cutoff, removal)
            kept += staying
        except Busy:
            left.append(f"{folder}, which is being built")
        except CacheError as error:
            left.append(f"{folder} as it is: {error}")
            is_store_known &= not isinstance(error, NewerFormat)
    try:
        if is_store_known and store.receipts.is_dir():
            with alone(destination.store_lock):
                if recent := clean_store(store, [manifest.lineage for manifest in kept], cutoff, removal):
                    left.append(f"{decimal(recent)} in the store that no cache uses, as it is newer than `--keep-days`")
    except Busy:
        left.append(f"{store.folder}, which a build is using")
    if removal.refused:
        left.append(f"what could not be removed:{bullets(removal.refused)}")
    return Cleaned(dry_run, {name: n for name, n in versions.items() if n}, removal.files, removal.freed, left)
