"""Opening one version of a cache together with its kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from batchmill.cache.remote_opening import RemoteCache
from batchmill.kind import KindContents
from batchmill.registry import find_kind
from batchmill.storage.paths import local_path
from batchmill.storage.remote import is_url

LOOKING_BUDGET = 4 << 30  # of disk, for a command that looks at a remote cache


def open_version(cache: Path | RemoteCache, digest: str | None, verify: bool = False) -> KindContents:
    """The current version, or the newest with this digest. `verify` hashes every file, however large."""
    if isinstance(cache, RemoteCache):
        return KindContents.open_remote(cache, digest, find_kind, verify)
    return KindContents.open(cache, digest, find_kind, verify)


@contextmanager
def looking_at(cache: str | Path, digest: str | None) -> Iterator[KindContents]:
    """For a command. It leaves nothing of a remote cache on the disk."""
    if not is_url(cache):
        yield open_version(local_path(cache, "the cache"), digest)
        return
    with TemporaryDirectory(prefix="batchmill-", ignore_cleanup_errors=True) as folder:
        yield open_version(RemoteCache.of(str(cache), folder, LOOKING_BUDGET), digest)
