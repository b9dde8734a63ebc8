"""Cleaning in a bucket. No lock tells of a running build there, so the objects' ages must."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Lineage
from batchmill.pipeline.cleaning.caches import CleanedCache
from batchmill.pipeline.cleaning.removal import DIGEST, Removal
from batchmill.pipeline.cleaning.store import NOTE, PREFIX, may_exist, shard_keys
from batchmill.pipeline.destination import DAY_SECONDS
from batchmill.pipeline.store import BLOBS, INPUTS, RECEIPTS, RUNNING, USERS, Store
from batchmill.pipeline.targets.bucket_cache import manifest_in
from batchmill.storage.files import read_note
from batchmill.storage.locks import Busy
from batchmill.storage.remote import Remote, Status
from batchmill.storage.transfers import READS, Place, at_once

GRACE_SECONDS = DAY_SECONDS  # whatever `--keep-days` says, what a running build may have written stays this long
REMOVED_AT_ONCE = 64  # between two looks at whether the manifest has changed
_STORED = rf"{layout.PARTS}/{DIGEST}\.safetensors|{layout.FILES}/{DIGEST}/.+"


class _Objects:
    """All that lie below a folder, by their names from there."""

    def __init__(self, folder: Remote, removal: Removal) -> None:
        self._folder = folder
        self._removal = removal
        self.found = folder.dated_listing()

    def matching(self, pattern: str) -> list[str]:
        return sorted(name for name in self.found if re.fullmatch(pattern, name))

    def older(self, names: Iterable[str], than: float) -> list[str]:
        return [name for name in names if self.found[name].written <= than]

    def remove(self, names: Iterable[str]) -> bool:
        """Gives whether all of them are gone."""
        return self._removal.remove_objects({self._folder / name: self.found[name].size for name in names})


def caches_among(folders: Sequence[Remote]) -> list[Remote]:
    return [folder for folder, state in zip(folders, at_once(_manifest_state, folders), strict=True) if state]


def clean_bucket_cache(folder: Remote, cutoff: float, removal: Removal) -> CleanedCache:
    """Like `clean_cache`. It stops with `Busy` as soon as it sees a new version, which may use any file."""
    state = _manifest_state(folder)
    current = manifest_in(folder / layout.CURRENT)
    objects = _Objects(folder, removal)
    names = objects.matching(f"{layout.VERSIONS}/{layout.VERSION_NAME}")
    versions = dict(zip(names, at_once(manifest_in, [folder / name for name in names]), strict=True))
    safe_cutoff = _with_grace(cutoff)
    own = max((name for name in names if versions[name] == current), default="")
    replaced = objects.older([name for name in names if name < own and versions[name] != current], cutoff)
    never_current = objects.older([name for name in names if name > own], safe_cutoff)  # or is just about to be
    expired = {*replaced, *never_current}
    kept = [current, *(manifest for name, manifest in versions.items() if name not in expired)]

    used = [file for manifest in kept for file in manifest.stored()]
    unused = set(objects.matching(_STORED)) - {file.path for file in used}
    given_up = unused & {file.path for name in expired for file in versions[name].stored()}
    files = sorted({*given_up, *objects.older(unused, safe_cutoff)})
    marks = set(objects.matching(f"{layout.DAMAGED}/{DIGEST}")) - {f"{layout.DAMAGED}/{file.digest}" for file in used}

    def remove(names: Sequence[str]) -> bool:
        if _manifest_state(folder) != state:
            raise Busy
        return objects.remove(names)

    # Manifests go first, so that no version is ever listed without its files.
    if not remove(sorted(expired)):
        return CleanedCache(kept, 0)
    for start in range(0, len(files), REMOVED_AT_ONCE):
        remove(files[start : start + REMOVED_AT_ONCE])
    staying = set(map(_stem, unused.difference(files)))
    remove([mark for mark in marks if _stem(mark) not in staying])
    return CleanedCache(kept, len(expired))


def clean_bucket_store(folder: Remote, versions: Sequence[Lineage], cutoff: float, removal: Removal) -> int:
    """Like `clean_store`. Builds keep the archives of notes small themselves."""
    cutoff = _with_grace(cutoff)
    objects = _Objects(folder, removal)
    lineages = [*versions, *_clean_users(folder, objects, cutoff)]
    used_keys = shard_keys(lineages)
    receipts = {name: _stem(name) for name in objects.matching(f"{RECEIPTS}/{PREFIX}/{NOTE}")}
    expired = set(objects.older([name for name, key in receipts.items() if key not in used_keys], cutoff))
    staying = [key for name, key in receipts.items() if name not in expired]
    used: set[str] = set()
    recent: set[str] = set()
    for key, note in zip(staying, at_once(_note, map(Store(folder).receipt_path, staying)), strict=True):
        if note:
            digests = [blob.digest for blob in Store(folder).receipt_from(note).blobs.values()]
            (used if key in used_keys else recent).update(digests)
    objects.remove(expired)

    unused = [name for name in objects.matching(f"{BLOBS}/{PREFIX}/{DIGEST}") if _stem(name) not in used]
    old = set(objects.older([name for name in unused if _stem(name) not in recent], cutoff))
    objects.remove(old)
    inputs = {file.digest for lineage in lineages for file in lineage.inputs}
    copies = [name for name in objects.matching(rf"{INPUTS}/{DIGEST}\.(copy|safetensors)") if _stem(name) not in inputs]
    objects.remove(objects.older([*copies, *objects.matching(f"{RUNNING}/{DIGEST}/{DIGEST}-{DIGEST}")], cutoff))
    return sum(objects.found[name].size for name in unused if name not in old)


def _clean_users(folder: Remote, objects: _Objects, cutoff: float) -> list[Lineage]:
    """Forget the caches that are gone, and their notes on inputs. Gives the last build of each that remains."""
    lineages = []
    staying = set()
    for name in objects.matching(f"{USERS}/{NOTE}"):
        user = _note(folder / name)
        if user and (not objects.older([name], cutoff) or may_exist(user)):
            lineages.append(Lineage.model_validate(user["lineage"]))
            staying.add(_stem(name))
        else:
            objects.remove([name])
    archives = [name for name in objects.matching(rf"{INPUTS}/{DIGEST}\.tar") if _stem(name) not in staying]
    objects.remove(objects.older(archives, cutoff))
    return lineages


def _note(file: Place) -> dict[str, Any] | None:
    """A byte that changed on its way must not cost the results that the note keeps."""
    return next(filter(None, (read_note(file) for _ in range(READS))), None)


def _with_grace(cutoff: float) -> float:
    return min(cutoff, time.time() - GRACE_SECONDS)


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _manifest_state(cache: Remote) -> Status | None:
    try:
        return (cache / layout.CURRENT).status()
    except FileNotFoundError:
        return None
