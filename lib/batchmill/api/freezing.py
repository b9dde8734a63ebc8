"""Frozen epochs: two stages that follow any kind's own, and write the loader's batches as files.

The first measures a few batches, so that the second can cut each epoch into files of a handy size.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import orjson

from batchmill.cache.manifest import Lineage, Manifest
from batchmill.cache.windows import LENGTH, STREAM_COLUMN
from batchmill.columns.parts import serialize_tensors
from batchmill.errors import InputError, suggest
from batchmill.kind import KindContents
from batchmill.loading.state import STREAMS_VERSION
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.publish import describe
from batchmill.pipeline.stage import CacheSpec, Plan, Results, Shard, shard
from batchmill.pipeline.store import Blob, Output, Snapshot, Store, checked_paths
from batchmill.recipe import Freeze, Recipe
from batchmill.registry import find_kind
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import at_once

if TYPE_CHECKING:
    from batchmill.loading.loader import Loader

SIZE, FROZEN = "batch frozen size", "batch frozen"  # the names of the two stages
BATCHES = "batches"  # the name of a frozen file
FILE_BYTES = 64 << 20  # a file ends at about this size,
FILE_BATCHES = 256  # or after this many batches
MEASURED_BATCHES = 8
CORRECTIONS = 1  # raise it when a loader gives other batches from the same cache and the same draws
VERSION = STREAMS_VERSION + CORRECTIONS
_NO_LINEAGE = Lineage(built_at="", prefect_run=None, inputs=[], stages=[], libraries={})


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


def with_frozen_epochs(plan: Plan, recipe: Recipe, store: Store) -> Plan:
    if recipe.freeze is None:
        return plan
    splits = list(getattr(recipe, "splits", ()))
    if splits and recipe.freeze.split not in splits:
        raise InputError(f"`freeze.split` names no split of the recipe; {suggest(recipe.freeze.split, splits)}")
    return _Planner(plan, recipe, recipe.freeze, store).plan()


class _Planner:
    def __init__(self, kind_plan: Plan, recipe: Recipe, freeze: Freeze, store: Store) -> None:
        self._kind_plan = kind_plan
        self._recipe = recipe
        self._freeze = freeze
        self._store = store
        self._size = handles.listed(
            SIZE, "batch", self._measuring_shards, facts=EpochSize, needs=kind_plan.stages, version=VERSION
        )
        self._frozen = handles.listed(
            FROZEN,
            "batch",
            self._freezing_shards,
            facts=NoFacts,
            needs=[*kind_plan.stages, self._size],
            version=VERSION,
            expected_bytes=_expected_bytes,
        )

    def plan(self) -> Plan:
        return handles.plan_of([*self._kind_plan.stages, self._size, self._frozen], self._draft)

    def _measuring_shards(self, results: Results) -> Iterator[Shard]:
        snapshot, settings = self._unpublished_cache(results)
        yield partial(measure, snapshot=snapshot, settings=settings)

    def _freezing_shards(self, results: Results) -> Iterator[Shard]:
        snapshot, settings = self._unpublished_cache(results)
        size = self._size.facts(results)
        per_file = min(FILE_BYTES // size.batch_bytes + 1, FILE_BATCHES)
        for epoch in range(self._freeze.epochs):
            for first in range(0, size.batches, per_file):
                yield partial(
                    freeze_batches,
                    snapshot=snapshot,
                    settings=settings,
                    epoch=epoch,
                    first=first,
                    stop=min(first + per_file, size.batches),
                    batch_bytes=size.batch_bytes,
                )

    def _unpublished_cache(self, results: Results) -> tuple[Snapshot, LoaderSettings]:
        """Save the manifest that the cache will have, so that a shard can load batches from the parts in the store."""
        manifest = describe(self._recipe, self._kind_plan.draft(results), _NO_LINEAGE).manifest
        saved = self._store.put([orjson.dumps(manifest.model_dump(mode="json"))], rows=0)
        settings = LoaderSettings(
            split=self._freeze.split,
            batch_size=self._freeze.batch_size,
            seed=self._freeze.seed,
            augment=self._recipe.augment.model_dump(mode="json"),
            files={name: file.digest for name, file in manifest.files.items()},
        )
        if STREAM_COLUMN in manifest.info:
            settings = WindowSettings(**vars(settings), length=manifest.info[LENGTH])
        return Snapshot(manifest.digest, saved), settings

    def _draft(self, results: Results) -> CacheSpec:
        files = self._frozen.blobs(results, BATCHES)
        per_epoch = len(files) // self._freeze.epochs
        epochs = [files[start : start + per_epoch] for start in range(0, len(files), per_epoch)]
        return replace(self._kind_plan.draft(results), frozen=epochs)


def _expected_bytes(shard: Shard) -> int:
    batches = shard.keywords["stop"] - shard.keywords["first"]
    return int(batches * shard.keywords["batch_bytes"])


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
