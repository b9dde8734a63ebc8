"""One build of one recipe: looking shards up, running those that are missing, and publishing.

A runner decides where and in what order the stages run. `api/in_process.py` is one, and the Prefect flow is the other.
"""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from batchmill.cache.manifest import InputRecord, Lineage, Manifest, StageRecord
from batchmill.errors import InputError, log, quoted
from batchmill.pipeline import provenance
from batchmill.pipeline.catalog import Catalog
from batchmill.pipeline.disk_space import check_room
from batchmill.pipeline.jobs import Job
from batchmill.pipeline.keys import Read, key_and_reads, library_version
from batchmill.pipeline.publish import describe, target_at
from batchmill.pipeline.stage import Plan, Shard, Stage
from batchmill.pipeline.store import Blob, Receipt, Store
from batchmill.pipeline.targets.versions import substance
from batchmill.recipe import Recipe
from batchmill.sources.inputs import InputFile, Inputs, Span
from batchmill.storage.scratch import own_scratch
from batchmill.storage.transfers import Place

RECORDED_LIBRARIES = ("batchmill", "numpy", "torch")
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"


class FinishedJob(NamedTuple):
    job: Job
    receipt: Receipt


MakePlan = Callable[[Recipe, Inputs, Store], Plan]
Execute = Callable[[Sequence[Job]], Iterable[FinishedJob]]  # gives each job as it finishes, in any order
Progress = Callable[[int, int], None]  # is told how many of a stage's shards are finished, and how many it has


@dataclass(frozen=True)
class Summary:
    """What one build did."""

    name: str
    path: Place
    digest: str
    samples: dict[str, int]
    size: int
    stages: list[StageRecord]
    notes: list[str]
    seconds: float

    @property
    def built(self) -> int:
        """The shards that were run."""
        return sum(stage.built for stage in self.stages)

    @property
    def reused(self) -> int:
        return sum(stage.reused for stage in self.stages)


@dataclass(frozen=True)
class Lookup:
    """A stage's shards, as the store knows them."""

    keys: list[str]  # in shard order; equal shards repeat a key
    receipts: dict[str, Receipt]  # by key
    missing: dict[str, Shard]  # by key


def check_device_name(device: str) -> None:
    """Catch a misspelling before any work, and without importing torch."""
    if not re.fullmatch(DEVICE_PATTERN, device):
        raise InputError(f"`device` should be auto, cpu, cuda or cuda:N, not {quoted(device)}")


class Build:
    """A runner calls `run_stage` for each stage of `plan`, and then `publish`.

    A stage may run once those that it needs are done. Several may run at once, and one that failed may run again.
    """

    def __init__(
        self,
        recipe: Recipe,
        make_plan: MakePlan,
        folder: Place,
        catalog: Catalog,
        device: str,
        notes: Catalog | None = None,
    ) -> None:
        """Listing shards writes notes, such as the inputs' digests. With `notes`, they go to that store instead."""
        self.recipe = recipe
        self.device = device
        self.folder = folder
        self.catalog = catalog
        self.store = catalog.store
        planning = notes or catalog
        self.inputs = Inputs(planning.memory)
        self.inputs.share = planning.share
        self._started = time.monotonic()
        # By the stage's name:
        self._results: dict[str, list[Receipt]] = {}
        self._records: dict[str, StageRecord] = {}
        self._ever_missing: dict[str, set[str]] = {}  # keys, from every attempt, so that a retry counts the same
        # What shards read:
        self._reads_by_key: dict[str, list[Read]] = {}
        self._reads_by_blob: dict[int, list[Read]] = {}  # by `id(blob)`, since unrelated shards can give equal blobs
        self.target = target_at(folder)
        self.plan = make_plan(recipe, self.inputs, planning.store)

    def run_stage(self, stage: Stage, execute: Execute, progress: Progress) -> StageRecord:
        """Hand the shards that the store lacks to `execute`."""
        try:
            return self._run_stage(stage, execute, progress)
        except Exception:
            self.catalog.forget()
            raise

    def _run_stage(self, stage: Stage, execute: Execute, progress: Progress) -> StageRecord:
        started = time.monotonic()
        with own_scratch().holding():
            lookup = self.look_up(stage)
        self.catalog.save_notes()
        jobs = [Job(key, shard, self.store, self.device) for key, shard in lookup.missing.items()]
        built_keys = self._ever_missing.setdefault(stage.name, set())
        built_keys.update(lookup.missing)
        if stage.expected_bytes and jobs:
            expected = sum(map(stage.expected_bytes, lookup.missing.values()))
            check_room(self.title_of(stage), expected, self.store.folder, self.folder)

        total = len(lookup.receipts) + len(jobs)
        progress(len(lookup.receipts), total)
        if jobs:  # calling `execute` may start a cluster
            for job, receipt in execute(jobs):
                lookup.receipts[job.key] = receipt
                self.catalog.learn(job.key, receipt)
                progress(len(lookup.receipts), total)
        with own_scratch().holding():
            self.accept(stage, lookup)

        self._records[stage.name] = StageRecord(
            name=stage.name,
            step=stage.step,
            version=stage.version,
            needs=list(stage.needs),
            reads=self.inputs_read(lookup.keys),
            shard_keys=lookup.keys,
            built=len(built_keys),
            reused=total - len(built_keys),
            seconds=round(time.monotonic() - started, 3),
        )
        return self._records[stage.name]

    def publish(self, prefect_run: str | None = None, before_new_version: Callable[[], None] | None = None) -> Summary:
        with own_scratch().holding():
            spec = self.plan.draft(self._results)
            self.inputs.check_unchanged()
            lineage = self._lineage(prefect_run)
            described = describe(self.recipe, spec, lineage)
        if before_new_version and not self._is_current(described.manifest):
            before_new_version()
        self.catalog.note_user(lineage, self._receipts_by_key())
        manifest = self.target.publish(described.manifest, described.blobs)
        for note in manifest.notes:
            log.warning("%s: %s", manifest.name, note)
        return Summary(
            name=manifest.name,
            path=self.folder,
            digest=manifest.digest,
            samples={name: split.samples for name, split in manifest.splits.items()},
            size=manifest.size,
            stages=lineage.stages,
            notes=manifest.notes,
            seconds=time.monotonic() - self._started,
        )

    def look_up(self, stage: Stage) -> Lookup:
        """List the stage's shards, and ask the store which of them are finished."""
        keys = []
        shards: dict[str, Shard] = {}
        reads_by_key: dict[str, list[Read]] = {}
        for shard in stage.shards({name: self._results[name] for name in stage.needs}):
            key, reads = key_and_reads(stage, shard)
            keys.append(key)
            shards[key] = shard
            reads_by_key.setdefault(key, []).extend(reads)  # shards that read equal files share a key
        self._reads_by_key.update(reads_by_key)
        receipts = self.catalog.find(shards, self.target.marked())
        missing = {key: shard for key, shard in shards.items() if key not in receipts}
        return Lookup(keys, receipts, missing)

    def accept(self, stage: Stage, lookup: Lookup) -> None:
        """Keep the results for later stages, and run the stage's check. Every shard must have its receipt by now."""
        self._results[stage.name] = [lookup.receipts[key] for key in lookup.keys]
        for key, receipt in lookup.receipts.items():
            for blob in receipt.blobs.values():
                self._reads_by_blob[id(blob)] = self._reads_by_key[key]
        if stage.check:
            stage.check({name: self._results[name] for name in (*stage.needs, stage.name)})

    def title_of(self, stage: Stage) -> str:
        return f"{self.recipe.name}: {stage.name}"

    def files_read(self, keys: Iterable[str]) -> list[Path]:
        """The input files that these shards read themselves."""
        return provenance.files_read(read for key in keys for read in self._reads_by_key[key])

    def bytes_read(self, key: str) -> int:
        """The size of a shard's files and earlier results, as a hint of how long it takes."""
        return sum(read.size for read in self._reads_by_key[key] if isinstance(read, Blob | InputFile | Span))

    def inputs_read(self, keys: Iterable[str]) -> list[str]:
        """Like `files_read`, but as the lineage names them: a folder of images stands for the files in it."""
        return provenance.as_recorded(self.files_read(keys), self.inputs.used_paths())

    def places_behind(self, key: str) -> list[str]:
        """The files and lines that a shard works on, itself or through earlier results."""
        return provenance.places(self._reads_by_key[key], self._reads_by_blob)

    def _is_current(self, manifest: Manifest) -> bool:
        current = self.target.current()
        return current is not None and substance(current) == substance(manifest)

    def _receipts_by_key(self) -> dict[str, Receipt]:
        receipts: dict[str, Receipt] = {}
        for name, record in self._records.items():
            receipts.update(zip(record.shard_keys, self._results[name], strict=True))
        return receipts

    def _lineage(self, prefect_run: str | None) -> Lineage:
        libraries = set(RECORDED_LIBRARIES)
        for stage in self.plan.stages:
            libraries.update(stage.libraries)
        inputs = [InputRecord(path=str(file.path), digest=file.digest, size=file.size) for file in self.inputs.used()]
        return Lineage(
            built_at=datetime.now(UTC).isoformat(timespec="seconds"),
            prefect_run=prefect_run,
            inputs=inputs,
            stages=[self._records[stage.name] for stage in self.plan.stages],
            libraries={name: library_version(name) for name in sorted(libraries)},
            hub_commits=self.inputs.hub_commits,
        )
