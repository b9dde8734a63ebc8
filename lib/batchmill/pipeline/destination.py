"""Where caches and their store lie."""

import re
from dataclasses import dataclass
from pathlib import Path

from batchmill.errors import InputError
from batchmill.storage.paths import local_path
from batchmill.storage.remote import EXTRAS, Remote, is_url

DEFAULT_STORE = ".store"
KEEP_DAYS = 7  # how long cleaning leaves a replaced version, or an unused result
DAY_SECONDS = 86_400
BUCKETS = ("s3", "gs")  # the providers that can list, and write on a condition


@dataclass(frozen=True)
class Destination:
    out: Path | Remote
    store: Path | Remote

    @classmethod
    def of(cls, out: str | Path, store: str | Path | None, start: Path = Path()) -> "Destination":
        """From what the user gave. Relative paths begin at `start`."""
        folder = folder_or_bucket(out, "`out`", start)
        return cls(folder, folder_or_bucket(store, "`store`", start) if store else folder / DEFAULT_STORE)


def folder_or_bucket(place: str | Path, subject: str, start: Path = Path()) -> Path | Remote:
    """`subject` says in a message what the place is for."""
    if not is_url(place):
        return (start / local_path(place, subject).expanduser()).resolve()
    remote = Remote.of(str(place))
    if EXTRAS[remote.scheme] not in BUCKETS:
        raise InputError(f"{subject} is {remote}, which can only be read. Give a folder, or an s3:// or gs:// URL.")
    if {"", ".", ".."}.intersection(remote.url.partition("://")[2].split("/")) or re.search(r"[?*#]", remote.url):
        # The URL is not shown, as a query may hold a signature.
        raise InputError(
            f"{subject} should be like {remote.scheme}://bucket/folder, without `//`, `..`, `?`, `*` or `#`."
        )
    return remote


def cache_lock(cache: Path) -> Path:
    """Whoever builds or cleans that cache holds this exclusively. A link to the cache leads to the same lock."""
    real = cache.resolve()
    return real.parent / ".locks" / f"{real.name}.lock"


def store_lock(store: Path) -> Path:
    """All builds share this lock, and whoever cleans the store holds it exclusively."""
    return store / "lock"
