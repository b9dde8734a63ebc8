"""What the building process knows of a store on a disk: the finished shards, and the notes on inputs."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from batchmill.cache.checks import find_damage
from batchmill.cache.manifest import Lineage
from batchmill.pipeline.store import INPUTS, RECEIPTS, SMALL_BYTES, Receipt, Store
from batchmill.storage.files import write_note
from batchmill.storage.transfers import Place


class Catalog:
    """One for each build of a `cache`. A disk is simply asked, so only `BucketCatalog` has anything to keep."""

    def __init__(self, store: Store, cache: Place, local_folder: Path) -> None:
        self.store = store
        self.memory = local_folder / INPUTS
        self._local_folder = local_folder
        self._cache = cache

    def is_empty(self) -> bool:
        return not (self._local_folder / RECEIPTS).exists()

    def find(self, keys: Iterable[str], suspects: Collection[str]) -> dict[str, Receipt]:
        """The receipts of the shards that are finished and whose files pass the checks that opening a cache makes.

        Files with a digest in `suspects` are hashed however large they are.
        """
        receipts = {key: receipt for key in keys if (receipt := self.store.receipt(key))}
        blobs = [blob for receipt in receipts.values() for blob in receipt.blobs.values()]
        unflushed = {blob.digest for blob in blobs if blob.size < SMALL_BYTES}
        files = ((blob.unchecked_path(), blob.size, blob.digest) for blob in blobs)
        return without_files(receipts, find_damage(files, {*suspects, *unflushed}))

    def learn(self, key: str, receipt: Receipt) -> None:
        """This shard has just finished."""

    def forget(self) -> None:
        """A stage has failed, and may have left more in the store, or less."""

    def share(self, file: Path) -> Place:
        """Where workers find this file of `memory`."""
        return file

    def save_notes(self) -> None:
        """Make what `memory` holds outlast this process."""

    def note_user(self, lineage: Lineage, receipts: Mapping[str, Receipt]) -> None:
        write_note(self.store.user_note(self._cache), self._user(lineage))

    def _user(self, lineage: Lineage) -> dict[str, Any]:
        return {"cache": os.fsencode(str(self._cache)).hex(), "lineage": lineage.model_dump(mode="json")}


def without_files(receipts: Mapping[str, Receipt], paths: Collection[Place]) -> dict[str, Receipt]:
    def has_any(receipt: Receipt) -> bool:
        return any(blob.path in paths for blob in receipt.blobs.values())

    return {key: receipt for key, receipt in receipts.items() if not has_any(receipt)}
