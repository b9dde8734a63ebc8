"""The shards of frozen epochs, which run a loader over a cache that is not yet published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import orjson

from batchmill.cache.manifest import Manifest
from batchmill.columns.parts import serialize_tensors
from batchmill.kind import KindContents
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output, Snapshot, checked_paths
from batchmill.registry import find_kind
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import at_once

if TYPE_CHECKING:
    from batchmill.loading.loader import Loader

BATCHES = "batches"  # the name of a frozen file
FILE_BYTES = 64 << 20
MEASURED_BATCHES = 8
CORRECTIONS = 1  # raise it when a loader gives other batches from the same cache and the same draws


@dataclass(frozen=True)
class LoaderSettings:
    """All that shapes the batches beside the cache's digest, and so must be in a shard's key."""

    split: str
    batch_size: int
    seed: int
    # The loader reads these two from the cache, but the cache's digest leaves them out.
    augment: Mapping[str, Any]
    files: Mapping[str, str]  # their digests; a tokenizer's files say which tokens masking passes over


@dataclass(frozen=True)
class WindowSettings(LoaderSettings):
    length: int  # the digest leaves this out too


@dataclass(frozen=True)
class EpochSize:
    batches: int
    batch_bytes: int  # on average


@shard("batchmill.pipeline.freezing.measure")
def measure(out: Output, *, snapshot: Snapshot, settings: LoaderSettings) -> EpochSize:
    files = Manifest.model_validate_json(snapshot.manifest.read_bytes()).stored()
    checked_paths([out.store.blob(file.digest, file.size, file.rows) for file in files])
    loader = _loader(out, snapshot, settings)
    sizes = []
    for batch in islice(loader, MEASURED_BATCHES):
        sizes.append(sum(map(len, _serialized([batch]))))
        if sum(sizes) > FILE_BYTES:
            break
    return EpochSize(batches=len(loader), batch_bytes=sum(sizes) // len(sizes))


@shard("batchmill.pipeline.freezing.freeze_batches")
def freeze_batches(
    out: Output, *, snapshot: Snapshot, settings: LoaderSettings, epoch: int, first: int, stop: int, batch_bytes: int
) -> None:
    """Write the batches from `first` up to `stop` as one file. Only `_expected_bytes` reads `batch_bytes`."""
    loader = _loader(out, snapshot, settings)
    loader.load_state_dict(loader.state_dict() | {"epoch": epoch, "cursor": first * settings.batch_size})
    count = stop - first
    pieces = _serialized(list(islice(loader, count)))
    out.blobs[BATCHES] = out.store.put(pieces, rows=count)


def _loader(out: Output, snapshot: Snapshot, settings: LoaderSettings) -> "Loader":
    # Imported here, as planning a build must not load torch.
    from batchmill.loading.loader import Loader
    from batchmill.loading.request import Collator

    manifest = Manifest.model_validate_json(snapshot.manifest.read_bytes())
    sound = {file.path for file in manifest.stored()}  # `measure` hashes them, once for all shards
    blobs = {file.path: out.store.blob(file.digest, file.size, file.rows) for file in manifest.stored()}
    if isinstance(out.store.folder, Remote):
        at_once(Blob.unchecked_path, blobs.values())
    folder = snapshot.manifest.unchecked_path().parent  # only for messages
    unpublished = KindContents(folder, manifest, find_kind, lambda file: blobs[file.path].unchecked_path(), sound)
    collator = Collator(unpublished, settings.split, True, settings.seed, out.device)
    return Loader(collator, settings.batch_size, shuffle=True, world_size=1, threads=0)


def _serialized(batches: Sequence[Mapping[str, Any]]) -> list[memoryview]:
    """A safetensors file with names such as `0/input_ids`. A list is no tensor, and goes into its header as JSON."""
    values = {f"{number}/{key}": value for number, batch in enumerate(batches) for key, value in batch.items()}
    lists = {name: orjson.dumps(value).decode() for name, value in values.items() if isinstance(value, list)}
    arrays = ((name, value.cpu().numpy()) for name, value in values.items() if name not in lists)
    return serialize_tensors(arrays, lists)
