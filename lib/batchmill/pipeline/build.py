"""One build of one recipe. A runner decides where and in what order its stages run; all else is here."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from batchmill.cache.checks import marked_damaged
from batchmill.cache.manifest import InputRecord, Lineage, StageRecord
from batchmill.errors import InputError, log, quoted
from batchmill.pipeline import provenance
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.disk_space import check_room
from batchmill.pipeline.keys import Read, key_and_reads, library_version
from batchmill.pipeline.publish import check_target, publish
from batchmill.pipeline.stage import Plan, Shard, Stage
from batchmill.pipeline.store import Job, Receipt, Store
from batchmill.recipe import Recipe
from batchmill.sources.inputs import Inputs

RECORDED_LIBRARIES = ("batchmill", "numpy", "torch")
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"

MakePlan = Callable[[Recipe, Inputs, Store], Plan]
Execute = Callable[[Sequence[Job]], Iterable[tuple[Job, Receipt]]]  # in any order, each as it finishes
Progress = Callable[[int, int], None]  # a stage's finished shards, and all its shards


@dataclass(frozen=True)
class Summary:
    """What one build did."""

    name: str
    path: Path
    digest: str
    samples: dict[str, int]
    size: int
    stages: list[StageRecord]
    notes: list[str]
    seconds: float


@dataclass(frozen=True)
class Lookup:
    """A stage's shards, as the store knows them."""

    keys: list[str]  # in shard order; equal shards repeat a key
    receipts: dict[str, Receipt]
    missing: dict[str, Shard]


def check_device_name(device: str) -> None:
    """Catch a misspelling before any work, and without importing torch."""
    if not re.fullmatch(DEVICE_PATTERN, device):
        raise InputError(f"`device` should be auto, cpu, cuda or cuda:N, not {quoted(device)}")


class Build:
    """Stages may run at the same time, each once those that it needs are done, and again after a failure."""

    def __init__(
        self, recipe: Recipe, make_plan: MakePlan, destination: Destination, device: str, scratch: Store | None = None
    ) -> None:
        """With a `scratch`, what is noted while listing shards goes there, and not into the store."""
        self.recipe = recipe
        self.device = device
        self.folder = destination.out / recipe.name
        self.store = Store(destination.store)
        self.inputs = Inputs((scratch or self.store).input_memory)
        self._started = time.monotonic()
        self._results: dict[str, list[Receipt]] = {}
        self._records: dict[str, StageRecord] = {}
        self._found_missing: dict[str, set[str]] = {}
        self._reads: dict[str, list[Read]] = {}  # by key
        self._behind: dict[int, list[Read]] = {}  # by a blob's id, since unrelated shards can give equal blobs
        check_target(self.folder)
        self.plan = make_plan(recipe, self.inputs, scratch or self.store)

    def title_of(self, stage: Stage) -> str:
        return f"{self.recipe.name}: {stage.name}"

    def look_up(self, stage: Stage) -> Lookup:
        keys, distinct, reads_of = [], {}, dict[str, list[Read]]()
        for shard in stage.shards({name: self._results[name] for name in stage.needs}):
            key, reads = key_and_reads(stage, shard)
            keys.append(key)
            distinct[key] = shard
            reads_of.setdefault(key, []).extend(reads)  # equal files share a key
        self._reads.update(reads_of)
        receipts = self.store.find(distinct, marked_damaged(self.folder))
        return Lookup(keys, receipts, {key: shard for key, shard in distinct.items() if key not in receipts})

    def accept(self, stage: Stage, found: Lookup) -> None:
        """Once every shard has its receipt."""
        self._results[stage.name] = [found.receipts[key] for key in found.keys]
        for key, receipt in found.receipts.items():
            self._behind.update({id(blob): self._reads[key] for blob in receipt.blobs.values()})
        if stage.check:
            stage.check({name: self._results[name] for name in (*stage.needs, stage.name)})

    def files_read(self, keys: Iterable[str]) -> list[Path]:
        return provenance.files_read(read for key in keys for read in self._reads[key])

    def inputs_read(self, keys: Iterable[str]) -> list[str]:
        """The same as the lineage has them, where a folder stands for its images."""
        return provenance.as_recorded(self.files_read(keys), {file.path for file in self.inputs.used()})

    def places_behind(self, key: str) -> list[str]:
        """The files and lines that a shard works on."""
        return provenance.places(self._reads[key], self._behind)

    def run_stage(self, stage: Stage, execute: Execute, progress: Progress) -> StageRecord:
        """Hand the shards that the store lacks to `execute`."""
        started, found = time.monotonic(), self.look_up(stage)
        jobs = [Job(key, shard, self.store, self.device) for key, shard in found.missing.items()]
        missing = self._found_missing.setdefault(stage.name, set())  # kept, so that a retry counts the same
        missing.update(found.missing)
        if stage.expected_bytes and jobs:
            expected = sum(map(stage.expected_bytes, found.missing.values()))
            check_room(self.title_of(stage), expected, self.store.folder, self.folder)

        total = len(found.receipts) + len(jobs)
        progress(len(found.receipts), total)
        for job, receipt in execute(jobs) if jobs else ():
            found.receipts[job.key] = receipt
            progress(len(found.receipts), total)
        self.accept(stage, found)

        self._records[stage.name] = StageRecord(
            name=stage.name,
            step=stage.step,
            version=stage.version,
            needs=list(stage.needs),
            reads=self.inputs_read(found.keys),
            shard_keys=found.keys,
            built=len(missing),
            reused=total - len(missing),
            seconds=round(time.monotonic() - started, 3),
        )
        return self._records[stage.name]

    def publish(self, prefect_run: str | None = None) -> Summary:
        draft = self.plan.draft(self._results)
        self.inputs.check_unchanged()
        libraries = {*RECORDED_LIBRARIES, *(name for stage in self.plan.stages for name in stage.libraries)}
        lineage = Lineage(
            built_at=datetime.now(UTC).isoformat(timespec="seconds"),
            prefect_run=prefect_run,
            inputs=[InputRecord(path=str(f.path), digest=f.digest, size=f.size) for f in self.inputs.used()],
            stages=[self._records[stage.name] for stage in self.plan.stages],
            libraries={name: library_version(name) for name in sorted(libraries)},
            hub_commits=self.inputs.hub_commits,
        )
        self.store.note_user(self.folder, lineage)
        manifest = publish(self.folder, self.recipe, draft, lineage)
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
