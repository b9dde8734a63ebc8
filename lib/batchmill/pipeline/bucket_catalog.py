"""What the building process knows of a store in a bucket, from few requests.

One listing tells which receipts and blobs there are. The note of the cache's last build repeats all its receipts,
and one archive holds its notes on inputs.
"""

import re
import tarfile
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from batchmill.cache.manifest import Lineage
from batchmill.pipeline.catalog import Catalog, without_files
from batchmill.pipeline.cleaning.removal import DIGEST
from batchmill.pipeline.cleaning.store import forget_unused_notes
from batchmill.pipeline.destination import DAY_SECONDS, KEEP_DAYS
from batchmill.pipeline.store import INPUTS, RECEIPTS, Blob, Receipt, Store
from batchmill.storage.files import read_note, write_note
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import Place, at_once, remote_fault

ARCHIVE = ".tar"
_is_kept = re.compile(rf"{DIGEST}\.(json|safetensors)").fullmatch  # notes, and the tables that they refer to


class BucketCatalog(Catalog):
    """`local_folder` is a temporary one, into which the notes are unpacked."""

    def __init__(self, bucket: Remote, cache: Place, local_folder: Path) -> None:
        super().__init__(Store(bucket), cache, local_folder)
        self._bucket = bucket
        self._lock = threading.Lock()  # stages run in several threads
        self._sizes: dict[Place, int] | None = None  # of all objects
        user = self.store.user_note(cache)
        last_build = read_note(user) if user in self._listed() else None
        self._receipts: dict[str, Any] = (last_build or {}).get("receipts", {})  # as notes, by key
        self._archive = bucket / INPUTS / user.name.replace(".json", ARCHIVE)
        self._unpack_notes()
        self._saved = self._note_times() if self._archive in self._listed() else {}

    def is_empty(self) -> bool:
        start = f"{self._bucket}/{RECEIPTS}/"
        return not any(str(place).startswith(start) for place in list(self._listed()))

    def find(self, keys: Iterable[str], suspects: Collection[str]) -> dict[str, Receipt]:
        """Only the `suspects` are hashed here. Any other file is when it is read."""
        sizes = self._listed()
        listed = [key for key in keys if self.store.receipt_path(key) in sizes]
        unread = [key for key in listed if key not in self._receipts]
        notes = at_once(read_note, map(self.store.receipt_path, unread))
        self._receipts.update({key: note for key, note in zip(unread, notes, strict=True) if note})
        receipts = {key: self.store.receipt_from(self._receipts[key]) for key in listed if key in self._receipts}
        blobs = {blob for receipt in receipts.values() for blob in receipt.blobs.values()}
        lost = {blob.path for blob in blobs if sizes.get(blob.path) != blob.size}
        doubtful = [blob for blob in blobs if blob.digest in suspects]
        damaged = {blob.path for blob, fault in zip(doubtful, at_once(_fault, doubtful), strict=True) if fault}
        return without_files(receipts, lost | damaged)

    def learn(self, key: str, receipt: Receipt) -> None:
        self._receipts[key] = receipt.as_note()
        sizes = self._listed()
        sizes.update({blob.path: blob.size for blob in receipt.blobs.values()})
        sizes[self.store.receipt_path(key)] = 0  # only that it is there counts

    def forget(self) -> None:
        self._sizes = None

    def share(self, file: Path) -> Place:
        copy, size = self._bucket / INPUTS / file.name, file.stat().st_size
        if self._listed().get(copy) != size:
            copy.upload(file)
            self._listed()[copy] = size
        return copy

    def save_notes(self) -> None:
        with self._lock:
            times = self._note_times()
            if times == self._saved:
                return
            packed = self._local_folder / self._archive.name
            with tarfile.open(packed, "w") as archive:
                for name in times:
                    with (self.memory / name).open("rb") as file:  # another stage may replace it meanwhile
                        archive.addfile(archive.gettarinfo(arcname=name, fileobj=file), file)
            self._archive.upload(packed)
            self._saved = times

    def note_user(self, lineage: Lineage, receipts: Mapping[str, Receipt]) -> None:
        forget_unused_notes(self._local_folder, lineage, time.time() - KEEP_DAYS * DAY_SECONDS)
        self.save_notes()
        notes = {key: receipt.as_note() for key, receipt in receipts.items()}
        write_note(self.store.user_note(self._cache), self._user(lineage) | {"receipts": notes})

    def _listed(self) -> dict[Place, int]:
        with self._lock:
            if self._sizes is None:
                self._sizes = {self._bucket / name: status.size for name, status in self._bucket.listing().items()}
            return self._sizes

    def _unpack_notes(self) -> None:
        """A new cache starts from the notes of all others, since it may have the same inputs."""
        self.memory.mkdir(exist_ok=True)
        archives = [place for place in self._listed() if isinstance(place, Remote) and place.name.endswith(ARCHIVE)]
        for packed in [self._archive] if self._archive in archives else archives:
            # Notes only save work, and each is checked when it is read.
            with suppress(FileNotFoundError, tarfile.TarError), tarfile.open(fileobj=BytesIO(packed.read())) as archive:
                archive.extractall(self.memory, (note for note in archive if _is_kept(note.name)), filter="data")

    def _note_times(self) -> dict[str, int]:
        return {file.name: file.stat().st_mtime_ns for file in self.memory.iterdir() if _is_kept(file.name)}


def _fault(blob: Blob) -> str | None:
    assert isinstance(blob.path, Remote)
    return remote_fault(blob.path, blob.size, blob.digest)
