"""Cleaning one cache."""

from collections.abc import Iterator
from pathlib import Path

from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Manifest, read_manifest
from batchmill.pipeline.cleaning.removal import DIGEST, TEMPORARY, Removal, own


def clean_cache(folder: Path, cutoff: float, removal: Removal) -> tuple[list[Manifest], int]:
    """Remove the versions replaced before `cutoff`. Gives those that stay, and how many went.

    If a manifest cannot be read, its files are unknown: that raises `CacheError` before anything is removed.
    """
    current = read_manifest(folder / layout.CURRENT)
    kept, expired = [current], []
    for file in layout.version_files(folder):
        # Publishing rewrites the version that it replaces.
        if (manifest := read_manifest(file)) != current and file.stat().st_mtime <= cutoff:
            expired.append(file)
        else:
            kept.append(manifest)

    # Manifests go first, so that no version is ever listed without its files.
    if not removal.remove(expired):
        return kept, 0
    used = {folder / file.path for manifest in kept for file in manifest.stored()}
    unused = [path for path in _stored_files(folder) if path not in used]
    digests = {file.digest for manifest in kept for file in manifest.stored()}
    removal.remove([*unused, *(mark for mark in own(folder, layout.DAMAGED, DIGEST) if mark.name not in digests)])
    removal.remove_if_empty(parent for path in unused for parent in path.parents if folder in parent.parents)
    return kept, len(expired)


def _stored_files(folder: Path) -> Iterator[Path]:
    yield from own(folder, layout.PARTS, rf"{DIGEST}\.safetensors")
    yield from own(folder, layout.FILES, DIGEST, ".+")
    yield from own(folder, layout.FILES, DIGEST, ".+", ".+")
    yield from own(folder, TEMPORARY)
    yield from own(folder, f"{layout.PARTS}|{layout.VERSIONS}", TEMPORARY)
