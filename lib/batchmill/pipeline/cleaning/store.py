"""Cleaning the store. What is recent stays, since it may be the work of a build that has yet to finish."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchmill.cache.manifest import Lineage
from batchmill.pipeline.cleaning.removal import DIGEST, TEMPORARY, Removal, files_matching
from batchmill.pipeline.store import BLOBS, INPUTS, RECEIPTS, RUNNING, USERS, Store
from batchmill.sources import copies
from batchmill.storage.files import read_note

PREFIX = "[0-9a-f]{2}"  # the folders among which blobs and receipts are spread
NOTE = rf"{DIGEST}\.json"
DIGEST_GLOB = 32 * "[0-9a-f]"


@dataclass(frozen=True)
class _Age:
    cutoff: float

    def is_recent(self, path: Path) -> bool:
        return path.stat().st_mtime > self.cutoff

    def old(self, paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if not self.is_recent(path)]


def clean_store(store: Store, versions: Sequence[Lineage], cutoff: float, removal: Removal) -> int:
    """Keep what these versions used, and what the last build of any other cache used.

    Gives the size of the results that nothing uses, and that stay only because they are newer than `cutoff`.
    """
    age = _Age(cutoff)
    lineages = [*versions, *_clean_users(store, age, removal)]
    recent_bytes = _clean_results(store, lineages, age, removal)
    removal.remove(age.old(_unused_notes(store, lineages, age)))
    _remove_leftovers(store, removal)
    return recent_bytes


def _clean_users(store: Store, age: _Age, removal: Removal) -> list[Lineage]:
    """Forget the caches that are gone. Gives the last build of each that remains."""
    lineages = []
    for file in files_matching(store.folder, USERS, NOTE):
        user = read_note(file)
        if user and (_may_exist(_path_from_hex(user["cache"])) or age.is_recent(file)):
            lineages.append(Lineage.model_validate(user["lineage"]))
        else:
            removal.remove([file])
    return lineages


def _clean_results(store: Store, lineages: Sequence[Lineage], age: _Age, removal: Removal) -> int:
    """Remove old, unused receipts, and then their blobs. Gives the size of the unused blobs that stay."""
    used_keys = _shard_keys(lineages)
    used: set[Path] = set()
    recent: set[Path] = set()
    for file in files_matching(store.folder, RECEIPTS, PREFIX, NOTE):
        receipt = store.receipt(file.stem)
        if receipt and file.stem in used_keys:
            used.update(blob.path for blob in receipt.blobs.values())
        elif receipt and age.is_recent(file):
            recent.update(blob.path for blob in receipt.blobs.values())
        else:
            removal.remove([file])
    unused = [blob for blob in files_matching(store.folder, BLOBS, PREFIX, DIGEST) if blob not in used]
    old = set(age.old(blob for blob in unused if blob not in recent))
    removal.remove(sorted(old))
    return sum(blob.stat().st_size for blob in unused if blob not in old)


def _unused_notes(store: Store, lineages: Sequence[Lineage], age: _Age) -> Iterator[Path]:
    """The notes on inputs that no lineage names, their copies, and the tables that no remaining note refers to.

    Losing a note that is in use would mean reading its input again, which may be a terabyte.
    """
    inputs = [file for lineage in lineages for file in lineage.inputs]
    digests = {file.digest for file in inputs}
    paths = {Path(file.path) for file in inputs}
    above = {folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)}
    used_tables = set()
    for file in files_matching(store.folder, INPUTS, NOTE):
        note = read_note(file) or {}
        folder = _path_from_hex(note.get("folder", ""))
        is_used = note.get("digest") in digests or folder in above or not paths.isdisjoint([folder, *folder.parents])
        if is_used or age.is_recent(file):
            used_tables.add(note.get("table"))
        else:
            yield file
    for table in files_matching(store.folder, INPUTS, rf"{DIGEST}\.safetensors"):
        if table.stem not in used_tables:
            yield table
    for copy in files_matching(store.folder, INPUTS, DIGEST + re.escape(copies.SUFFIX)):
        if copy.stem not in digests:
            yield copy


def _remove_leftovers(store: Store, removal: Removal) -> None:
    """What killed builds left: the marks of running shards, and temporary files."""
    removal.remove(files_matching(store.folder, RUNNING, DIGEST, DIGEST))
    removal.remove(files_matching(store.folder, f"{INPUTS}|{USERS}", TEMPORARY))
    removal.remove(files_matching(store.folder, f"{BLOBS}|{RECEIPTS}", PREFIX, TEMPORARY))
    removal.remove_if_empty((store.folder / RUNNING).glob(DIGEST_GLOB))


def _shard_keys(lineages: Sequence[Lineage]) -> set[str]:
    stages = [stage for lineage in lineages for stage in lineage.stages]
    return {key for stage in stages for key in stage.shard_keys}


def _path_from_hex(encoded: str) -> Path:
    return Path(os.fsdecode(bytes.fromhex(encoded)))


def _may_exist(cache: Path) -> bool:
    try:
        return cache.exists()
    except PermissionError:  # another user's
        return True
