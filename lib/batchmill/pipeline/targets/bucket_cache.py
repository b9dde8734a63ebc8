"""A cache in a bucket, as one listing shows it."""

import re
from pathlib import Path

from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Manifest, NewerFormat, find_manifest
from batchmill.cache.remote_versions import fetch_manifest, find_remote_manifest
from batchmill.errors import CacheError
from batchmill.storage.remote import Remote


class BucketCache:
    def __init__(self, folder: Remote) -> None:
        self.folder = folder
        self.objects = folder.listing()

    def versions(self) -> list[Remote]:
        """The newest first."""
        names = [name for name in self.objects if re.fullmatch(f"{layout.VERSIONS}/{layout.VERSION_NAME}", name)]
        return [self.folder / name for name in reversed(names)]

    def marked(self) -> set[str]:
        start = f"{layout.DAMAGED}/"
        return {name.removeprefix(start) for name in self.objects if name.startswith(start)}

    def current(self) -> Manifest | None:
        return readable(self.folder / layout.CURRENT) if layout.CURRENT in self.objects else None

    def has(self, path: str, size: int) -> bool:
        return path in self.objects and self.objects[path].size == size


def manifest_in(file: Remote) -> Manifest:
    return fetch_manifest(file).manifest


def find_version(cache: Path | Remote, digest: str | None = None) -> Manifest:
    """The current manifest, or the newest with this digest."""
    return find_manifest(cache, digest) if isinstance(cache, Path) else find_remote_manifest(cache, digest).manifest


def readable(file: Remote) -> Manifest | None:
    """None if it is missing or damaged, and so may be replaced. One of a newer format is still an error."""
    try:
        return manifest_in(file)
    except NewerFormat:
        raise
    except (CacheError, FileNotFoundError):
        return None
