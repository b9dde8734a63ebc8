"""What a build would redo, and why. Nothing is written to the cache or the store."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from batchmill.api.building import plan_for
from batchmill.api.freezing import FROZEN, SIZE
from batchmill.api.recipe_file import load_recipe
from batchmill.cache.manifest import CURRENT, Manifest, readable_manifest
from batchmill.pipeline.build import Build, Lookup
from batchmill.pipeline.changes import Change, find_changes
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.stage import Stage
from batchmill.pipeline.store import Store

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
    """Raises what the build would, as far as results in the store show it."""
    with _scratch_over(Store(destination.store)) as scratch:
        build = Build(load_recipe(recipe_file), plan_for, destination, "cpu", scratch)
        lookups, done = {}, set[str]()
        for stage in build.plan.stages:
            if done.issuperset(stage.needs):
                lookups[stage.name] = found = build.look_up(stage)
                if not found.missing:
                    build.accept(stage, found)
                    done.add(stage.name)
        last = readable_manifest(build.folder / CURRENT)
        changes = find_changes(last, build.recipe, build.inputs) if last else []

    def of(stage: Stage) -> StageForecast:
        if (found := lookups.get(stage.name)) is None:
            if not build.store.receipts.exists():
                return StageForecast(stage.name, stage.step, "build", None, None, "the store is empty")
            awaited = ", ".join(name for name in stage.needs if name not in done)
            return StageForecast(stage.name, stage.step, "may build", None, None, f"depends on {awaited}")
        if not found.missing:
            return StageForecast(stage.name, stage.step, "reuse", 0, len(found.receipts), "")
        reason = "; ".join(_causes(build, stage, lookups, last, changes)) if last else "the cache is not built yet"
        return StageForecast(stage.name, stage.step, "build", len(found.missing), len(found.receipts), reason)

    built_at = last.lineage.built_at if last else None
    described = [change.description for change in changes]
    return Forecast(build.recipe.name, str(build.folder), built_at, described, list(map(of, build.plan.stages)))


@contextmanager
def _scratch_over(store: Store) -> Iterator[Store]:
    """It knows the digests that the store knows. A new note replaces a link, and leaves its target alone."""
    with tempfile.TemporaryDirectory() as folder:
        (scratch := Store(Path(folder))).input_memory.mkdir()
        for note in store.input_memory.glob("[!.]*"):
            (scratch.input_memory / note.name).symlink_to(note)
        yield scratch


def _causes(
    build: Build, stage: Stage, lookups: Mapping[str, Lookup], last: Manifest, changes: Sequence[Change]
) -> list[str]:
    records, missing = {record.name: record for record in last.lineage.stages}, lookups[stage.name].missing
    if (before := records.get(stage.name)) is None:
        return ["the stage is new"]
    if set(before.shard_keys).issuperset(missing):
        return ["its results are damaged, or no longer in the store"]
    named = {"file": build.inputs_read(missing), "library": stage.libraries}
    certain = [change.description for change in changes if change.name in named.get(change.sort, ())]
    if before.version != stage.version:
        certain.append(f"batchmill's version of the stage was {before.version}, and is {stage.version}")
    if certain:
        return certain

    # A key shows that a shard's arguments differ, and not which: so every change that could reach it is named.
    read_by_shards = {path for record in records.values() for path in record.reads}
    unused = (*_FOR_NO_SHARD, *(() if stage.name in (SIZE, FROZEN) else _ONLY_FOR_FROZEN))
    possible = [
        change.description
        for change in changes
        if (change.sort == "setting" and change.name.partition(".")[0] not in unused)
        or (change.sort == "file" and change.name not in read_by_shards)
    ]
    newer = [name for name in stage.needs if name not in records or records[name].shard_keys != lookups[name].keys]
    return possible + [f"{name} has other results" for name in newer] or ["batchmill now cuts or keys it otherwise"]
