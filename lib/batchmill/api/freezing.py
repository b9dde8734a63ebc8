"""Frozen epochs: two stages that follow any kind's own, and write the loader's batches as files.

The first measures a few batches, so that the second can cut each epoch into files of a handy size.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import orjson

from batchmill.api.frozen_files import (
    BATCHES,
    CORRECTIONS,
    FILE_BYTES,
    EpochSize,
    LoaderSettings,
    WindowSettings,
    freeze_batches,
    measure,
)
from batchmill.cache.manifest import Lineage
from batchmill.cache.windows import LENGTH, STREAM_COLUMN
from batchmill.errors import InputError, suggest
from batchmill.loading.state import STREAMS_VERSION
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.publish import describe
from batchmill.pipeline.stage import CacheSpec, Plan, Results, Shard
from batchmill.pipeline.store import Snapshot, Store
from batchmill.recipe import Freeze, Recipe

SIZE, FROZEN = "batch frozen size", "batch frozen"  # the names of the two stages
FILE_BATCHES = 256  # a file ends after this many batches, or at about `FILE_BYTES`
VERSION = STREAMS_VERSION + CORRECTIONS
_NO_LINEAGE = Lineage(built_at="", prefect_run=None, inputs=[], stages=[], libraries={})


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
