"""Copying a version of a cache to another place, as `push` and `pull` do. It is published there as a build's is."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from batchmill.errors import counted, log
from batchmill.pipeline.destination import cache_lock
from batchmill.pipeline.publish import target_at
from batchmill.pipeline.store import Blob
from batchmill.pipeline.targets.bucket_cache import find_version
from batchmill.storage.locks import locked
from batchmill.storage.transfers import Place


@dataclass(frozen=True)
class Copied:
    target: Place
    digest: str
    files: int
    size: int
    kept: int  # files that were there already

    def __str__(self) -> str:
        copied = f"copied {counted(self.files, 'file')} ({decimal(self.size)}), and {self.kept:,} needed no copy"
        return f"{self.target} is at version {self.digest}: {copied}"


def copy_cache(source: Place, cache: Place, digest: str | None) -> Copied:
    """The current version, or the newest with this digest. Every file that is copied is hashed on its way."""
    manifest = find_version(source, digest)
    blobs = {file.path: Blob(source / file.path, file.digest, file.size, file.rows) for file in manifest.stored()}
    warn = partial(log.warning, "waiting for another build of %s", cache)
    with locked(cache_lock(cache), when_busy=warn) if isinstance(cache, Path) else nullcontext():
        target = target_at(cache)
        target.publish(manifest, blobs, is_from_store=False)
    size = sum(blob.size for blob in target.brought)
    return Copied(cache, manifest.digest, len(target.brought), size, kept=len(blobs) - len(target.brought))
