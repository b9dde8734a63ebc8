"""Cleaning the store. What is recent stays, since it may be the work of a build that has yet to finish."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchmill.cache.manifest import CURRENT, Lineage
from batchmill.errors import InputError
from batchmill.pipeline.cleaning.removal import DIGEST, TEMPORARY, Removal, files_matching
from batchmill.pipeline.store import BLOBS, INPUTS, RECEIPTS, RUNNING, USERS, Store
from batchmill.sources import copies
from batchmill.storage.files import read_note
from batchmill.storage.remote import Remote, is_url
from batchmill.storage.remote_path import path_of
from batchmill.storage.transfers import Place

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


def clean_store(store: Path, versions: Sequence[Lineage], cutoff: float, removal: Removal) -> int:
    """Keep what these versions used, and what the last build of any other cache used.

    Gives the size of the results that nothing uses, and that stay only because they are newer than `cutoff`.
    """
    age = _Age(cutoff)
    lineages = [*versions, *_clean_users(store, age, removal)]
    recent_bytes = _clean_results(store, lineages, age, removal)
    removal.remove(age.old(_unused_notes(store, lineages, age)))
    _remove_leftovers(store, removal)
    return recent_bytes


def forget_unused_notes(store: Path, lineage: Lineage, cutoff: float) -> None:
    age = _Age(cutoff)
    Removal(dry_run=False).remove(age.old(_unused_notes(store, [lineage], age)))


def _clean_users(store: Path, age: _Age, removal: Removal) -> list[Lineage]:
    """Forget the caches that are gone. Gives the last build of each that remains."""
    lineages = []
    for file in files_matching(store, USERS, NOTE):
        user = read_note(file)
        if user and (may_exist(user) or age.is_recent(file)):
            lineages.append(Lineage.model_validate(user["lineage"]))
        else:
            removal.remove([file])
    return lineages


def _clean_results(store: Path, lineages: Sequence[Lineage], age: _Age, removal: Removal) -> int:
    """Remove old, unused receipts, and then their blobs. Gives the size of the unused blobs that stay."""
    used_keys = shard_keys(lineages)
    used: set[Place] = set()
    recent: set[Place] = set()
    for file in files_matching(store, RECEIPTS, PREFIX, NOTE):
        receipt = Store(store).receipt(file.stem)
        if receipt and file.stem in used_keys:
            used.update(blob.path for blob in receipt.blobs.values())
        elif receipt and age.is_recent(file):
            recent.update(blob.path for blob in receipt.blobs.values())
        else:
            removal.remove([file])
    unused = [blob for blob in files_matching(store, BLOBS, PREFIX, DIGEST) if blob not in used]
    old = set(age.old(blob for blob in unused if blob not in recent))
    removal.remove(sorted(old))
    return sum(blob.stat().st_size for blob in unused if blob not in old)


def _unused_notes(store: Path, lineages: Sequence[Lineage], age: _Age) -> Iterator[Path]:
    """The notes on inputs that no lineage names, their copies, and the tables that no remaining note refers to.

    Losing a note that is in use would mean reading its input again, which may be a terabyte.
    """
    inputs = [file for lineage in lineages for file in lineage.inputs]
    digests = {file.digest for file in inputs}
    paths = {path_of(file.path) for file in inputs}
    above = {folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)}
    used_tables = set()
    for file in files_matching(store, INPUTS, NOTE):
        note = read_note(file) or {}
        folder = _path_from_hex(note.get("folder", ""))
        is_used = note.get("digest") in digests or folder in above or not paths.isdisjoint([folder, *folder.parents])
        if is_used or age.is_recent(file):
            used_tables.add(note.get("table"))
        else:
            yield file
    for table in files_matching(store, INPUTS, rf"{DIGEST}\.safetensors"):
        if table.stem not in used_tables:
            yield table
    for copy in files_matching(store, INPUTS, DIGEST + re.escape(copies.SUFFIX)):
        if copy.stem not in digests:
            yield copy


def _remove_leftovers(store: Path, removal: Removal) -> None:
    """What killed builds left: the marks of running shards, and temporary files."""
    removal.remove(files_matching(store, RUNNING, DIGEST, DIGEST))
    removal.remove(files_matching(store, f"{INPUTS}|{USERS}", TEMPORARY))
    removal.remove(files_matching(store, f"{BLOBS}|{RECEIPTS}", PREFIX, TEMPORARY))
    removal.remove_if_empty((store / RUNNING).glob(DIGEST_GLOB))


def shard_keys(lineages: Sequence[Lineage]) -> set[str]:
    stages = [stage for lineage in lineages for stage in lineage.stages]
    return {key for stage in stages for key in stage.shard_keys}


def _path_from_hex(encoded: str) -> Path:
    return path_of(os.fsdecode(bytes.fromhex(encoded)))


def may_exist(user: Mapping[str, Any]) -> bool:
    """Whether the cache that left this note is still there, or cannot be asked."""
    cache = os.fsdecode(bytes.fromhex(user["cache"]))
    try:
        return bool((Remote.of(cache) / CURRENT).status()) if is_url(cache) else Path(cache).exists()
    except FileNotFoundError:
        return False
    except (PermissionError, ConnectionError, InputError):  # another user's
        return True
