"""Opening a version in a bucket: its manifest, and the local folder for its files."""

import numbers
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, NamedTuple

from batchmill.cache.local_copy import LocalCopy
from batchmill.cache.manifest import CURRENT, Manifest
from batchmill.cache.remote_files import RemoteFiles
from batchmill.cache.remote_versions import FetchedManifest, find_remote_manifest
from batchmill.errors import BatchmillError, CacheError, InputError, log, quoted
from batchmill.storage.files import digest_bytes
from batchmill.storage.paths import local_path
from batchmill.storage.remote import Remote

LAST_CURRENT = "current"  # in the local folder: the digest that was current when the bucket last answered
OFFLINE_SECONDS = 15  # without an answer in this time, a version that is on the disk is opened
BOOKKEEPING_BYTES = 64  # that file and the locks
NAME_LETTERS, URL_DIGITS = 40, 16  # in the local folder's name

_opened: dict[str, Remote] = {}  # by URL, with the secrets that a pickle leaves out


@dataclass(frozen=True)
class RemoteCache:
    """What `batchmill.open` was told."""

    remote: Remote
    local: Path | None = None
    disk_budget: int | None = None

    @classmethod
    def of(cls, url: str, local: str | Path | None = None, disk_budget: object = None) -> "RemoteCache":
        folder = None if local is None else local_path(local, "`local`").expanduser().absolute()
        if disk_budget is None:
            return cls(Remote.of(url), folder)
        if isinstance(disk_budget, bool) or not isinstance(disk_budget, numbers.Integral):
            raise InputError(
                f"`disk_budget` should be a whole number of bytes, such as 50 << 30, not {quoted(disk_budget)}"
            )
        return cls(Remote.of(url), folder, int(disk_budget))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may end up in a checkpoint. Only one that starts a child process gets the URL's secrets."""
        remote = self.remote if get_spawning_popen() else Remote(self.remote.url)
        return _unpickled, (remote, self.local, self.disk_budget)

    @property
    def folder(self) -> Path:
        root = self.local or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "batchmill")
        return root / f"{self.remote.name[:NAME_LETTERS]}-{digest_bytes(self.remote.url.encode())[:URL_DIGITS]}"


def _unpickled(remote: Remote, local: Path | None, disk_budget: int | None) -> RemoteCache:
    return RemoteCache(_opened.get(remote.url, remote), local, disk_budget)


class RemoteVersion(NamedTuple):
    manifest: Manifest
    files: RemoteFiles


def open_remote(cache: RemoteCache, digest: str | None, verify: bool, reopens: bool = False) -> RemoteVersion:
    """It fetches only the manifest, unless it must `verify`. One that `reopens` takes even that from the disk."""
    fetched = (_kept_manifest(cache, digest) if reopens else None) or _newest_manifest(cache, digest)
    manifest = fetched.manifest
    room = None
    if cache.disk_budget is not None:
        room = cache.disk_budget - len(fetched.data) - BOOKKEEPING_BYTES
        if lacking := max(max(file.size for file in manifest.stored(frozen=False)) - room, 0):
            raise InputError(
                f"`disk_budget` is {cache.disk_budget:,} bytes, and the manifest and the largest file of "
                f"{cache.remote} alone have {cache.disk_budget + lacking:,}. Raise it; it counts bytes."
            )

    try:
        copy = LocalCopy(cache.folder, cache.disk_budget, kept=[LAST_CURRENT, _manifest_name(manifest.digest)])
    except OSError as error:
        raise InputError(f"{cache.folder} cannot be written ({error.strerror}). Give another `local`.") from None
    if room is not None:
        copy.trim()
    copy.put(_manifest_name(manifest.digest), fetched.data)
    if digest is None:
        copy.put(LAST_CURRENT, manifest.digest.encode())
    _opened[cache.remote.url] = cache.remote
    files = RemoteFiles(cache.remote, manifest, copy, room)
    if verify:
        files.check_all(manifest.stored())
    return RemoteVersion(manifest, files)


def _newest_manifest(cache: RemoteCache, digest: str | None) -> FetchedManifest:
    has_kept = (cache.folder / (_manifest_name(digest) if digest else LAST_CURRENT)).exists()
    if has_kept and not _answers(cache.remote / CURRENT) and (kept := _kept_manifest(cache, digest)):
        log.warning(
            "%s does not answer. Version %s is opened from %s.", cache.remote, kept.manifest.digest, cache.folder
        )
        return kept
    return find_remote_manifest(cache.remote, digest)


def _answers(file: Remote) -> bool:
    """Without a network, all the retries of a request take minutes. So this does not wait for them."""
    answered = threading.Event()

    def ask() -> None:
        with suppress(ConnectionError):
            with suppress(BatchmillError, FileNotFoundError):  # these are answers too
                file.status()
            answered.set()

    asking = threading.Thread(target=ask, name="batchmill-probe", daemon=True)
    asking.start()
    asking.join(OFFLINE_SECONDS)
    return answered.is_set()


def _kept_manifest(cache: RemoteCache, digest: str | None) -> FetchedManifest | None:
    with suppress(OSError, ValueError, CacheError):
        digest = digest or (cache.folder / LAST_CURRENT).read_text()
        kept = FetchedManifest(cache.remote, (cache.folder / _manifest_name(digest)).read_bytes())
        if kept.manifest.digest == digest:
            return kept
    return None


def _manifest_name(digest: str) -> str:
    return f"manifest-{digest}.json"
