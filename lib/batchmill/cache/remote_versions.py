"""The manifests of a cache in a bucket. It has the layout of a local one."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from batchmill.cache.manifest import (
    CURRENT,
    VERSION_NAME,
    VERSIONS,
    Manifest,
    NewerFormat,
    read_manifest,
    version_digest,
)
from batchmill.errors import CacheError, quoted
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import READS


@dataclass(frozen=True)
class FetchedManifest:
    remote: Remote
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return str(self.remote)

    @property
    def name(self) -> str:
        return self.remote.name

    def read_bytes(self) -> bytes:
        return self.data

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self)


def fetch_manifest(file: Remote) -> FetchedManifest:
    """A sound one. Raises FileNotFoundError if there is none, and `CacheError` if it is damaged or too new."""
    for _ in range(READS - 1):
        try:
            return _parsed(file)
        except NewerFormat:
            raise
        except CacheError:
            continue
    return _parsed(file)


def _parsed(file: Remote) -> FetchedManifest:
    fetched = FetchedManifest(file, file.read())
    _ = fetched.manifest
    return fetched


def find_remote_manifest(cache: Remote, digest: str | None = None) -> FetchedManifest:
    """The current manifest, or the newest with this digest. Only an earlier version needs a listing."""
    try:
        current = fetch_manifest(cache / CURRENT)
        if digest in (None, current.manifest.digest):
            return current
    except FileNotFoundError:
        if digest is None:
            raise CacheError(f"{cache} is not a cache: it has no {CURRENT}. Build or push one to there.") from None
    except CacheError:
        if digest is None:
            raise
    files = remote_version_files(cache)
    for file in files:
        if version_digest(file) == digest:
            return fetch_manifest(file)
    known = ", ".join(dict.fromkeys(map(version_digest, files))) or "none that can be listed"
    raise CacheError(f"{cache} has no version with digest {quoted(digest)}. It has: {known}")


def remote_version_files(cache: Remote) -> list[Remote]:
    """The manifests of all versions, newest first."""
    names = [name for name in (cache / VERSIONS).listing() if re.fullmatch(VERSION_NAME, name)]
    return [cache / VERSIONS / name for name in sorted(names, reverse=True)]
