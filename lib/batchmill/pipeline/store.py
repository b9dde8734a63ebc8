"""The store: files by digest, and a receipt for each finished shard, by key."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from batchmill.cache.checks import find_damage
from batchmill.columns.arrays import Columns
from batchmill.columns.parts import serialize, view_part
from batchmill.columns.table import Table
from batchmill.pipeline.facts import Facts
from batchmill.storage.files import digest_bytes, fault_of, read_note, write_atomically, write_note
from batchmill.storage.remote import Remote
from batchmill.storage.scratch import own_scratch
from batchmill.storage.transfers import Place, at_once, discard_damaged

STORE_VERSION = 1  # raise it when the layout of parts or receipts changes
SMALL_BYTES = 64 << 10  # a smaller file is not flushed but hashed at every reuse, which is cheaper

# The folders of a store:
BLOBS = "blobs"  # the files that shards wrote
RECEIPTS = "receipts"
INPUTS = "inputs"  # notes on input files, such as their digests
USERS = "users"  # the last build of each cache that uses this store
RUNNING = "running"  # a mark for each shard that a Dask worker is running


@dataclass(frozen=True)
class Blob:
    """A file in the store. Only its digest enters a key."""

    path: Place
    digest: str
    size: int
    rows: int

    def checked_path(self) -> Path:
        """The path, once the whole file is known to be sound, so that damage never spreads to later results."""
        if isinstance(self.path, Remote):
            return own_scratch().fetch(self.path, self.size, self.digest)
        if fault := fault_of(self.path, self.size, self.digest):
            raise discard_damaged(self.path, fault)
        return self.path

    def unchecked_path(self) -> Path:
        """For a reader that checks what it reads itself."""
        if isinstance(self.path, Remote):
            return own_scratch().fetch(self.path, self.size, self.digest, rehash=False)
        return self.path

    def read_bytes(self) -> bytes:
        return self.checked_path().read_bytes()

    def json(self) -> Any:
        return orjson.loads(self.read_bytes())

    def read(self) -> dict[str, Any]:
        return table_of([self]).read()

    def view(self) -> dict[str, Any]:
        """The columns without a copy: read-only, and with strings as Arrow arrays."""
        return view_part(self.checked_path(), self.rows)


@dataclass(frozen=True)
class BlobRange:
    """Some bytes of a blob. Only their own digest enters a key, and only they are read."""

    blob: Blob
    digest: str
    start: int
    size: int

    def read(self) -> bytes:
        with suppress(FileNotFoundError), self.blob.unchecked_path().open("rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
            if digest_bytes(data) == self.digest:
                return data
        return self.blob.read_bytes()[self.start : self.start + self.size]  # which reports the damage


@dataclass(frozen=True)
class Snapshot:
    """A cache before it is published. Only the cache's digest enters a key."""

    digest: str
    manifest: Blob


def table_of(blobs: Sequence[Blob]) -> Table:
    return Table([(path, blob.rows) for path, blob in zip(checked_paths(blobs), blobs, strict=True)])


def checked_paths(blobs: Sequence[Blob]) -> list[Path]:
    if len(blobs) > 1 and isinstance(blobs[0].path, Remote):
        return at_once(Blob.checked_path, blobs)
    return [blob.checked_path() for blob in blobs]


@dataclass(frozen=True)
class Receipt:
    """What a shard left behind."""

    blobs: Mapping[str, Blob]
    facts: Facts

    def as_note(self) -> dict[str, Any]:
        blobs = {name: [blob.digest, blob.size, blob.rows] for name, blob in self.blobs.items()}
        return {"blobs": blobs, "facts": self.facts}


@dataclass(frozen=True)
class Store:
    """It has the same layout on a disk and in a bucket. Workers get it, so it holds nothing but its place."""

    folder: Place

    @property
    def receipts(self) -> Place:
        return self.folder / RECEIPTS

    def user_note(self, cache: Place) -> Place:
        """The cache's last build, so that whoever cleans a shared store keeps what its next build will reuse."""
        return self.folder / USERS / f"{digest_bytes(os.fsencode(str(cache)))}.json"

    def path_of(self, digest: str) -> Place:
        return self.folder / BLOBS / digest[:2] / digest

    def put(self, pieces: Sequence[bytes | memoryview], rows: int) -> Blob:
        """Save these pieces as one file."""
        blob = self.blob(digest_bytes(*pieces), sum(map(len, pieces)), rows)
        if isinstance(blob.path, Remote):
            own_scratch().send(pieces, blob.digest, blob.path)
        # A sound copy stays, as caches hold hard links to it.
        elif find_damage([(blob.path, blob.size, blob.digest)], everything=True):
            write_atomically(blob.path, *pieces, durable=blob.size >= SMALL_BYTES)
        return blob

    def record(self, key: str, receipt: Receipt) -> None:
        write_note(self.receipt_path(key), receipt.as_note())

    def receipt(self, key: str) -> Receipt | None:
        saved = read_note(self.receipt_path(key))
        return self.receipt_from(saved) if saved else None

    def receipt_from(self, note: Mapping[str, Any]) -> Receipt:
        return Receipt({name: self.blob(*entry) for name, entry in note["blobs"].items()}, note["facts"])

    def blob(self, digest: str, size: int, rows: int) -> Blob:
        return Blob(self.path_of(digest), digest, size, rows)

    def receipt_path(self, key: str) -> Place:
        return self.receipts / key[:2] / f"{key}.json"


class Output:
    """Where a running shard puts its files. `device` is for the batch step and for stages that are `on_gpu`."""

    def __init__(self, store: Store, device: str) -> None:
        self.store = store
        self.device = device
        self.blobs: dict[str, Blob] = {}

    def part(self, name: str, columns: Columns) -> None:
        self.blobs[name] = self.store.put(*serialize(columns))

    def file(self, name: str, *pieces: bytes) -> None:
        self.blobs[name] = self.store.put(pieces, rows=0)
