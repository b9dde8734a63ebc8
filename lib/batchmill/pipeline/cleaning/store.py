"""Cleaning the store. What is recent stays, since it may be the work of a build that has yet to finish."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchmill.cache.manifest import Lineage
from batchmill.pipeline.cleaning.removal import DIGEST, TEMPORARY, Removal, own
from batchmill.pipeline.store import BLOBS, INPUTS, RECEIPTS, RUNNING, USERS, Store
from batchmill.storage.files import read_note

PREFIX, NOTE = "[0-9a-f]{2}", rf"{DIGEST}\.json"


@dataclass(frozen=True)
class _Age:
    cutoff: float

    def is_recent(self, path: Path) -> bool:
        return path.stat().st_mtime > self.cutoff

    def old(self, paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if not self.is_recent(path)]


def clean_store(store: Store, versions: Sequence[Lineage], cutoff: float, removal: Removal) -> int:
    """Keep what these versions used, and the last build of any other cache. Gives the bytes kept only as recent."""
    age, lineages = _Age(cutoff), list(versions)
    for file in own(store.folder, USERS, NOTE):
        if (user := read_note(file)) and (_may_exist(_path(user["cache"])) or age.is_recent(file)):
            lineages.append(Lineage.model_validate(user["lineage"]))
        else:
            removal.remove([file])
    recent_bytes = _clean_results(store, lineages, age, removal)
    removal.remove(age.old(_unused_notes(store, lineages, age)))

    marks = list(own(store.folder, RUNNING, DIGEST, DIGEST))
    removal.remove([*marks, *own(store.folder, f"{INPUTS}|{USERS}", TEMPORARY)])
    removal.remove(own(store.folder, f"{BLOBS}|{RECEIPTS}", PREFIX, TEMPORARY))
    removal.remove_if_empty((store.folder / RUNNING).glob("[0-9a-f]" * 32))
    return recent_bytes


def _path(encoded: str) -> Path:
    return Path(os.fsdecode(bytes.fromhex(encoded)))


def _may_exist(cache: Path) -> bool:
    try:
        return cache.exists()
    except PermissionError:  # another user's
        return True


def _clean_results(store: Store, lineages: Sequence[Lineage], age: _Age, removal: Removal) -> int:
    keys = {key for lineage in lineages for stage in lineage.stages for key in stage.shard_keys}
    used, recent = set[Path](), set[Path]()
    for file in own(store.folder, RECEIPTS, PREFIX, NOTE):
        receipt = store.receipt(file.stem)
        if receipt and (file.stem in keys or age.is_recent(file)):
            (used if file.stem in keys else recent).update(blob.path for blob in receipt.blobs.values())
        else:
            removal.remove([file])
    unused = [blob for blob in own(store.folder, BLOBS, PREFIX, DIGEST) if blob not in used]
    old = set(age.old(blob for blob in unused if blob not in recent))
    removal.remove(sorted(old))
    return sum(blob.stat().st_size for blob in unused if blob not in old)


def _unused_notes(store: Store, lineages: Sequence[Lineage], age: _Age) -> Iterator[Path]:
    """Losing a note that is in use would mean reading its input again, which may be a terabyte."""
    inputs = [file for lineage in lineages for file in lineage.inputs]
    digests, paths, tables = {file.digest for file in inputs}, {Path(file.path) for file in inputs}, set()
    for file in own(store.folder, INPUTS, NOTE):
        note = read_note(file) or {}
        folder = _path(note.get("folder", ""))
        if note.get("digest") in digests or not paths.isdisjoint([folder, *folder.parents]) or age.is_recent(file):
            tables.add(note.get("table"))
        else:
            yield file
    yield from (file for file in own(store.folder, INPUTS, rf"{DIGEST}\.safetensors") if file.stem not in tables)
