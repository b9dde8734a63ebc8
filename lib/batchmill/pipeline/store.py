"""The store: files by digest, and a receipt for each finished shard, by key."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from batchmill.cache.checks import find_damage
from batchmill.cache.manifest import Lineage
from batchmill.columns.arrays import Columns
from batchmill.columns.parts import serialize, view_part
from batchmill.columns.table import Table
from batchmill.errors import CacheError
from batchmill.pipeline.facts import Facts
from batchmill.storage.files import digest_bytes, fault_of, read_note, write_atomically, write_note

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

    path: Path
    digest: str
    size: int
    rows: int

    def checked_path(self) -> Path:
        """The path, once the whole file is known to be sound, so that damage never spreads to later results."""
        if fault := fault_of(self.path, self.size, self.digest):
            self.path.unlink(missing_ok=True)
            raise CacheError(f"{self.path} in the store {fault}. Build again, and it will be written anew.")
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
        with suppress(FileNotFoundError), self.blob.path.open("rb") as file:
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
    return Table([(blob.checked_path(), blob.rows) for blob in blobs])


@dataclass(frozen=True)
class Receipt:
    """What a shard left behind."""

    blobs: Mapping[str, Blob]
    facts: Facts


@dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def input_memory(self) -> Path:
        return self.folder / INPUTS

    @property
    def receipts(self) -> Path:
        return self.folder / RECEIPTS

    def note_user(self, cache: Path, lineage: Lineage) -> None:
        """Record this cache's build, so that whoever cleans a shared store keeps what its next build will reuse."""
        note = self.folder / USERS / f"{digest_bytes(os.fsencode(cache))}.json"
        write_note(note, {"cache": os.fsencode(cache).hex(), "lineage": lineage.model_dump(mode="json")})

    def path_of(self, digest: str) -> Path:
        return self.folder / BLOBS / digest[:2] / digest

    def put(self, pieces: Sequence[bytes | memoryview], rows: int) -> Blob:
        """Save these pieces as one file."""
        blob = self._blob(digest_bytes(*pieces), sum(map(len, pieces)), rows)
        # A sound copy stays, as caches hold hard links to it.
        if find_damage([(blob.path, blob.size, blob.digest)], everything=True):
            write_atomically(blob.path, *pieces, durable=blob.size >= SMALL_BYTES)
        return blob

    def record(self, key: str, receipt: Receipt) -> None:
        blobs = {name: [blob.digest, blob.size, blob.rows] for name, blob in receipt.blobs.items()}
        write_note(self._receipt_path(key), {"blobs": blobs, "facts": receipt.facts})

    def find(self, keys: Iterable[str], suspects: Collection[str] = ()) -> dict[str, Receipt]:
        """The receipts of the shards that are finished and whose files pass the checks that opening a cache makes.

        Files with a digest in `suspects` are hashed however large they are.
        """
        receipts = {key: receipt for key in keys if (receipt := self.receipt(key))}
        blobs = [blob for receipt in receipts.values() for blob in receipt.blobs.values()]
        unflushed = {blob.digest for blob in blobs if blob.size < SMALL_BYTES}
        damage = find_damage(((blob.path, blob.size, blob.digest) for blob in blobs), {*suspects, *unflushed})
        return {key: receipt for key, receipt in receipts.items() if not _has_any_file(receipt, damage)}

    def receipt(self, key: str) -> Receipt | None:
        if saved := read_note(self._receipt_path(key)):
            return Receipt({name: self._blob(*entry) for name, entry in saved["blobs"].items()}, saved["facts"])
        return None

    def _blob(self, digest: str, size: int, rows: int) -> Blob:
        return Blob(self.path_of(digest), digest, size, rows)

    def _receipt_path(self, key: str) -> Path:
        return self.receipts / key[:2] / f"{key}.json"


def _has_any_file(receipt: Receipt, paths: Collection[Path]) -> bool:
    return any(blob.path in paths for blob in receipt.blobs.values())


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
