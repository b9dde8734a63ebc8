"""What a build would redo, and why. Nothing is written to the cache or the store."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from batchmill.api.building import catalog_of, plan_for
from batchmill.api.freezing import FROZEN, SIZE
from batchmill.api.recipe_file import load_recipe
from batchmill.cache.manifest import Manifest, StageRecord
from batchmill.pipeline.build import Build, Lookup
from batchmill.pipeline.catalog import Catalog
from batchmill.pipeline.changes import Change, find_changes
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.stage import Stage
from batchmill.pipeline.store import Store
from batchmill.storage.scratch import own_scratch
from batchmill.storage.transfers import Place

# Keys of a recipe that few shards or none are given:
_ONLY_FOR_FROZEN = ("augment", "freeze")
_FOR_NO_SHARD = ("max_bad_rows",)


@dataclass(frozen=True)
class StageForecast:
    """`to_build` and `reused` count shards. They are unknown until the stages that this one needs have run."""

    name: str
    step: str
    action: Literal["reuse", "build", "may build"]
    to_build: int | None
    reused: int | None
    reason: str


@dataclass(frozen=True)
class Forecast:
    name: str
    path: str
    built_at: str | None
    changes: list[str]
    stages: list[StageForecast]


def forecast(recipe_file: Path, destination: Destination) -> Forecast:
    """It raises the error that the build would raise, if the results in the store are enough to show it."""
    recipe = load_recipe(recipe_file)
    cache = destination.out / recipe.name
    with catalog_of(destination.store, cache) as catalog, _notes_over(catalog, cache) as notes, own_scratch().holding():
        build = Build(recipe, plan_for, cache, catalog, "cpu", notes)
        lookups = _look_up_stages(build)
        last = build.target.current()
        changes = find_changes(last, build.recipe, build.inputs) if last else []
    evidence = _Evidence(build, lookups, last, changes)
    return Forecast(
        name=build.recipe.name,
        path=str(build.folder),
        built_at=last.lineage.built_at if last else None,
        changes=[change.description for change in changes],
        stages=[evidence.forecast_of(stage) for stage in build.plan.stages],
    )


@contextmanager
def _notes_over(real: Catalog, cache: Place) -> Iterator[Catalog]:
    """A temporary store with links to the real one's notes on inputs, so that no known input is hashed again.

    A new note replaces a link, and leaves the real note alone.
    """
    with tempfile.TemporaryDirectory() as folder:
        scratch = Catalog(Store(Path(folder)), cache, Path(folder))
        scratch.memory.mkdir()
        for note in real.memory.glob("[!.]*"):
            (scratch.memory / note.name).symlink_to(note)
        yield scratch


def _look_up_stages(build: Build) -> dict[str, Lookup]:
    """By name, each stage that can list its shards because all that it needs is in the store."""
    lookups: dict[str, Lookup] = {}
    for stage in build.plan.stages:
        if not _awaited(stage, lookups):
            lookup = build.look_up(stage)
            lookups[stage.name] = lookup
            if not lookup.missing:
                build.accept(stage, lookup)
    return lookups


def _awaited(stage: Stage, lookups: Mapping[str, Lookup]) -> list[str]:
    """The stages that this one needs, and whose results are not all in the store."""
    return [name for name in stage.needs if name not in lookups or lookups[name].missing]


@dataclass(frozen=True)
class _Evidence:
    """What the store and the cache's last version tell about the next build."""

    build: Build
    lookups: Mapping[str, Lookup]
    last: Manifest | None
    changes: Sequence[Change]

    def forecast_of(self, stage: Stage) -> StageForecast:
        lookup = self.lookups.get(stage.name)
        if lookup is None:
            if self.build.catalog.is_empty():
                return StageForecast(stage.name, stage.step, "build", None, None, "the store is empty")
            awaited = ", ".join(_awaited(stage, self.lookups))
            return StageForecast(stage.name, stage.step, "may build", None, None, f"depends on {awaited}")
        if not lookup.missing:
            return StageForecast(stage.name, stage.step, "reuse", 0, len(lookup.receipts), "")
        reason = "; ".join(self._causes(stage))
        return StageForecast(stage.name, stage.step, "build", len(lookup.missing), len(lookup.receipts), reason)

    def _causes(self, stage: Stage) -> list[str]:
        """Why some of this stage's shards are missing."""
        if self.last is None:
            return ["the cache is not built yet"]
        records = {record.name: record for record in self.last.lineage.stages}
        before = records.get(stage.name)
        if before is None:
            return ["the stage is new"]
        if set(before.shard_keys).issuperset(self.lookups[stage.name].missing):
            return ["its results are damaged, or no longer in the store"]
        causes = self._certain_causes(stage, before) or self._possible_causes(stage, records)
        return causes or ["batchmill now cuts or keys it otherwise"]

    def _certain_causes(self, stage: Stage, before: StageRecord) -> list[str]:
        """Changes to a file that a missing shard reads, to one of the stage's libraries, or to its version."""
        files = self.build.inputs_read(self.lookups[stage.name].missing)
        used_by_sort = {"file": files, "library": stage.libraries}
        causes = [change.description for change in self.changes if change.name in used_by_sort.get(change.sort, ())]
        if before.version != stage.version:
            causes.append(f"batchmill's version of the stage was {before.version}, and is {stage.version}")
        return causes

    def _possible_causes(self, stage: Stage, records: Mapping[str, StageRecord]) -> list[str]:
        """A key shows that a shard's arguments differ, but not which. So every change that could reach it is named."""
        read_by_shards = {path for record in records.values() for path in record.reads}
        causes = []
        for change in self.changes:
            is_setting_in_reach = change.sort == "setting" and _may_use(stage, change.name)
            is_file_of_no_stage = change.sort == "file" and change.name not in read_by_shards
            if is_setting_in_reach or is_file_of_no_stage:
                causes.append(change.description)
        for name in stage.needs:
            if name not in records or records[name].shard_keys != self.lookups[name].keys:
                causes.append(f"{name} has other results")
        return causes


def _may_use(stage: Stage, setting: str) -> bool:
    top_key = setting.partition(".")[0]
    if top_key in _ONLY_FOR_FROZEN:
        return stage.name in (SIZE, FROZEN)
    return top_key not in _FOR_NO_SHARD
