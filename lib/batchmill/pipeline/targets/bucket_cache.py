"""A cache in a bucket, as one listing shows it."""

import re
from contextlib import suppress

from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Manifest, NewerFormat, read_manifest
from batchmill.errors import CacheError
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import READS


class BucketCache:
    def __init__(self, folder: Remote) -> None:
        self.folder = folder
        self.objects = folder.listing()

    def versions(self) -> list[Remote]:
        """The newest first."""
        names = [name for name in self.objects if re.fullmatch(rf"{layout.VERSIONS}/[0-9]+-[^/]*\.json", name)]
        return [self.folder / name for name in reversed(names)]

    def marked(self) -> set[str]:
        start = f"{layout.DAMAGED}/"
        return {name.removeprefix(start) for name in self.objects if name.startswith(start)}

    def current(self) -> Manifest | None:
        return readable(self.folder / layout.CURRENT) if layout.CURRENT in self.objects else None

    def has(self, path: str, size: int) -> bool:
        return path in self.objects and self.objects[path].size == size


def fetch_manifest(file: Remote) -> Manifest:
    """One that seems damaged is read again, as a byte may have changed on its way."""
    for _ in range(READS - 1):
        with suppress(CacheError):
            return read_manifest(file)
    return read_manifest(file)


def readable(file: Remote) -> Manifest | None:
    """None if it is missing or damaged, and so may be replaced. One of a newer format is still an error."""
    try:
        return fetch_manifest(file)
    except NewerFormat:
        raise
    except CacheError:
        return None
