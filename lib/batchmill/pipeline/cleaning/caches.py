"""Cleaning one cache."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Manifest, read_manifest
from batchmill.pipeline.cleaning.removal import DIGEST, TEMPORARY, Removal, files_matching


class CleanedCache(NamedTuple):
    kept: list[Manifest]
    versions_removed: int


def clean_cache(folder: Path, cutoff: float, removal: Removal) -> CleanedCache:
    """Remove the versions that were replaced before `cutoff`, and the files that only they used.

    If a manifest cannot be read, its files are unknown: that raises `CacheError` before anything is removed.
    """
    current = read_manifest(folder / layout.CURRENT)
    kept = [current]
    expired = []
    for file in layout.version_files(folder):
        manifest = read_manifest(file)
        # Publishing rewrites the version that it replaces, so the file's time says when that was.
        if manifest != current and file.stat().st_mtime <= cutoff:
            expired.append(file)
        else:
            kept.append(manifest)

    # Manifests go first, so that no version is ever listed without its files.
    if not removal.remove(expired):
        return CleanedCache(kept, 0)
    _remove_unused_files(folder, kept, removal)
    return CleanedCache(kept, len(expired))


def _remove_unused_files(folder: Path, kept: Sequence[Manifest], removal: Removal) -> None:
    used = [file for manifest in kept for file in manifest.stored()]
    used_paths = {folder / file.path for file in used}
    used_digests = {file.digest for file in used}
    unused = [path for path in _stored_files(folder) if path not in used_paths]
    stale_marks = [mark for mark in files_matching(folder, layout.DAMAGED, DIGEST) if mark.name not in used_digests]
    removal.remove([*unused, *stale_marks])
    parents = {parent for path in unused for parent in path.parents}
    removal.remove_if_empty(parent for parent in parents if folder in parent.parents)


def _stored_files(folder: Path) -> Iterator[Path]:
    yield from files_matching(folder, layout.PARTS, rf"{DIGEST}\.safetensors")
    yield from files_matching(folder, layout.FILES, DIGEST, ".+")
    yield from files_matching(folder, layout.FILES, DIGEST, ".+", ".+")
    yield from files_matching(folder, TEMPORARY)
    yield from files_matching(folder, f"{layout.PARTS}|{layout.VERSIONS}", TEMPORARY)
