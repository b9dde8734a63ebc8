"""What one build knows of its remote inputs. Each is asked about once, so all stages see the same version."""

from __future__ import annotations

import base64
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from batchmill.errors import InputError
from batchmill.storage.files import digest_json, read_note, write_note
from batchmill.storage.remote import Remote, Status
from batchmill.storage.remote_reads import Version, status_of

MAX_PEEKED_BYTES = 4 << 20  # of one object; what the planning reads past this is not remembered


class View:
    def __init__(self) -> None:
        self.memory: Path | None = None  # the folder of the notes
        self._named: dict[str, Remote] = {}  # with their secrets, by URL
        self._statuses: dict[str, Status | None] = {}
        self._listed: dict[str, Remote] = {}  # folders of which all objects are known
        self._children: dict[str, set[str]] = defaultdict(set)
        self._peeks: dict[Version, Peeks] = {}

    def name(self, remote: Remote) -> None:
        """Keep a URL's password and query, which its path leaves out."""
        if self._named.setdefault(remote.url, remote).query != remote.query:
            raise InputError(
                f"{remote} is named twice, with different queries. A query may be secret, so it cannot tell files "
                "apart. Download them, and name the copies."
            )

    def remote(self, url: str) -> Remote:
        """With the secrets of this URL, of a folder above it, or else of a file beside one of those."""
        if url.startswith("http"):
            for place in _upwards(url):
                beside = (named for named in list(self._named.values()) if named.parent.url == place)
                if named := self._named.get(place) or next(beside, None):
                    return replace(named, url=url)
        return Remote(url)

    def known(self, url: str) -> Status | None:
        return self._statuses.get(url)

    def status(self, url: str) -> Status | None:
        """None if there is no such object."""
        if url not in self._statuses and not self._is_listed(url):
            try:
                status = status_of(self.remote(url))
            except FileNotFoundError:
                status = None
            self._statuses.setdefault(url, status)
        return self._statuses.get(url)

    def children(self, url: str) -> set[str]:
        """The names in a folder. All below it is listed with them."""
        if not self._is_listed(url):
            self._list(self.remote(url))
        return self._children.get(url, set())

    def has_children(self, url: str) -> bool:
        return url in self._children

    def anew(self) -> View:
        """The same inputs as they are now. A folder is listed again when one of its objects is asked about."""
        view = _LaterView(self._listed)
        view._named = self._named
        return view

    def peeks(self, version: Version) -> Peeks | None:
        if self.memory is None or _is_bulk.get():
            return None
        if version not in self._peeks:
            self._peeks.setdefault(version, Peeks(self.memory, version))
        return self._peeks[version]

    def _is_listed(self, url: str) -> bool:
        return any(place in self._listed for place in _upwards(url))

    def _list(self, folder: Remote) -> None:
        try:
            listing = folder.listing()
        except FileNotFoundError:
            listing = {}
        for name, status in listing.items():
            if not name or name.endswith("/"):  # a console's stand-in for a folder
                continue
            url = f"{folder}/{name}"
            self._statuses.setdefault(url, status if status.version else status_of(folder / name))
            while url != folder.url:
                url, _, child = url.rpartition("/")
                self._children[url].add(child)
        self._listed[folder.url] = folder


class _LaterView(View):
    def __init__(self, folders: dict[str, Remote]) -> None:
        super().__init__()
        self._folders = folders

    def status(self, url: str) -> Status | None:
        if folder := next((place for place in _upwards(url) if place in self._folders), None):
            self.children(folder)
        return super().status(url)


class Peeks:
    """What planning reads of an object, such as a header or a footer. A note remembers it for the next build."""

    def __init__(self, memory: Path, version: Version) -> None:
        self._place = os.fsencode(version.remote.url).hex()
        self._note = memory / f"{digest_json(['peeks', self._place, version.status.size, version.tag])}.json"
        self._packed: dict[str, str] = (read_note(self._note) or {}).get("ranges", {})
        self._is_saved = True

    def get(self, start: int, size: int) -> bytes | None:
        packed = self._packed.get(f"{start}+{size}")
        return None if packed is None else zlib.decompress(base64.b64decode(packed))

    def put(self, start: int, size: int, data: bytes) -> None:
        if sum(int(key.partition("+")[2]) for key in list(self._packed)) + size <= MAX_PEEKED_BYTES:
            self._packed[f"{start}+{size}"] = base64.b64encode(zlib.compress(data, 1)).decode()
            self._is_saved = False

    def save(self) -> None:
        if not self._is_saved:
            self._is_saved = True
            write_note(self._note, {"folder": self._place, "ranges": dict(self._packed)})  # `clean` goes by `folder`


_view: ContextVar[View | None] = ContextVar("view of remote inputs", default=None)
_is_bulk = ContextVar("reading in bulk", default=False)


def start_view() -> None:
    """For a new recipe. The view holds for this thread, and for those that copy its context."""
    _view.set(View())


def current_view() -> View:
    """Outside a build, nothing is remembered."""
    return _view.get() or View()


@contextmanager
def viewing(view: View) -> Iterator[None]:
    token = _view.set(view)
    try:
        yield
    finally:
        _view.reset(token)


@contextmanager
def reading_in_bulk() -> Iterator[None]:
    """For scans and shards. Their results are remembered, so the bytes that they read need not be."""
    token = _is_bulk.set(True)
    try:
        yield
    finally:
        _is_bulk.reset(token)


def _upwards(url: str) -> Iterator[str]:
    """The URL and each folder above it, up to its bucket or host."""
    while not url.endswith("/") and url:
        yield url
        url = url.rpartition("/")[0]
