"""One build of one recipe. A runner decides where and in what order its stages run; all else is here."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import filelock

from batchmill.cache.checks import marked_damaged
from batchmill.cache.manifest import InputRecord, Lineage, StageRecord
from batchmill.errors import InputError, log, quoted
from batchmill.pipeline.freezing import with_frozen_epochs
from batchmill.pipeline.keys import library_version, shard_key
from batchmill.pipeline.publish import check_target, publish
from batchmill.pipeline.room import check_room
from batchmill.pipeline.stage import Stage
from batchmill.pipeline.store import Job, Receipt, Store
from batchmill.recipe import Recipe, load_recipe
from batchmill.registry import find_kind
from batchmill.sources.inputs import Inputs

RECORDED_LIBRARIES = ("batchmill", "numpy", "torch")

Execute = Callable[[Sequence[Job]], Iterable[tuple[Job, Receipt]]]  # in any order, each as it finishes
Progress = Callable[[str, int, int], None]  # a stage's title, its finished shards, and all its shards


def no_progress(title: str, done: int, total: int) -> None:
    """For callers that show none."""


@dataclass(frozen=True)
class Destination:
    out: Path
    store: Path

    @classmethod
    def of(cls, out: str | Path, store: str | Path | None) -> "Destination":
        folder = Path(out).expanduser().resolve()
        return cls(folder, Path(store).expanduser().resolve() if store else folder / ".store")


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


def check_device_name(device: str) -> None:
    """Catch a misspelling before any work, and without importing torch."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"`device` should be auto, cpu, cuda or cuda:N, not {quoted(device)}")


@contextmanager
def start_build(recipe_file: Path, destination: Destination, device: str, progress: Progress) -> Iterator["Build"]:
    """Be the only build of this recipe's cache. The lock dies with its holder."""
    check_device_name(device)
    recipe, locks = load_recipe(recipe_file), destination.out / ".locks"
    try:
        locks.mkdir(parents=True, exist_ok=True)
        destination.store.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(locks / f"{recipe.name}.lock")
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.warning("%s: waiting for another build of %s", recipe.name, destination.out / recipe.name)
        lock.acquire()
    except OSError as error:
        raise InputError(f"cannot write to {error.filename}: {error.strerror}. Choose another folder.") from None
    try:
        yield Build(recipe, destination, device, progress)
    finally:
        lock.release()


class Build:
    """Stages may run at the same time, each once those that it needs are done, and again after a failure."""

    def __init__(self, recipe: Recipe, destination: Destination, device: str, progress: Progress) -> None:
        self.recipe = recipe
        self.device = device
        self._folder = destination.out / recipe.name
        self._store = Store(destination.store)
        self._inputs = Inputs(self._store.input_memory)
        self._progress = progress
        self._started = time.monotonic()
        self._results: dict[str, list[Receipt]] = {}
        self._records: dict[str, StageRecord] = {}
        self._found_missing: dict[str, set[str]] = {}
        check_target(self._folder)
        self.plan = with_frozen_epochs(find_kind(recipe.kind).plan(recipe, self._inputs), recipe, self._store)

    def run_stage(self, stage: Stage, execute: Execute) -> StageRecord:
        """Hand the shards that the store lacks to `execute`."""
        started, title = time.monotonic(), f"{self.recipe.name}: {stage.name}"
        needed = {name: self._results[name] for name in stage.needs}
        shards = list(stage.shards(needed))
        keys = [shard_key(stage, shard) for shard in shards]
        distinct = dict(zip(keys, shards, strict=True))
        receipts = self._store.find(distinct, marked_damaged(self._folder))
        jobs = [Job(key, shard, self._store, self.device) for key, shard in distinct.items() if key not in receipts]
        missing = self._found_missing.setdefault(stage.name, set())  # kept, so that a retry counts the same
        missing.update(job.key for job in jobs)
        if stage.expected_bytes and jobs:
            check_room(title, sum(stage.expected_bytes(job.shard) for job in jobs), self._store.folder, self._folder)

        self._progress(title, len(receipts), len(distinct))
        for job, receipt in execute(jobs) if jobs else ():
            receipts[job.key] = receipt
            self._progress(title, len(receipts), len(distinct))
        self._results[stage.name] = [receipts[key] for key in keys]
        if stage.check:
            stage.check(needed | {stage.name: self._results[stage.name]})

        self._records[stage.name] = StageRecord(
            name=stage.name,
            step=stage.step,
            version=stage.version,
            needs=list(stage.needs),
            shard_keys=keys,
            built=len(missing),
            reused=len(distinct) - len(missing),
            seconds=round(time.monotonic() - started, 3),
        )
        return self._records[stage.name]

    def publish(self, prefect_run: str | None = None) -> Summary:
        libraries = {*RECORDED_LIBRARIES, *(name for stage in self.plan.stages for name in stage.libraries)}
        lineage = Lineage(
            built_at=datetime.now(UTC).isoformat(timespec="seconds"),
            prefect_run=prefect_run,
            inputs=[InputRecord(path=str(f.path), digest=f.digest, size=f.size) for f in self._inputs.used()],
            stages=[self._records[stage.name] for stage in self.plan.stages],
            libraries={name: library_version(name) for name in sorted(libraries)},
        )
        manifest = publish(self._folder, self.recipe, self.plan.draft(self._results), lineage)
        for note in manifest.notes:
            log.warning("%s: %s", manifest.name, note)
        return Summary(
            name=manifest.name,
            path=self._folder,
            digest=manifest.digest,
            samples={name: split.samples for name, split in manifest.splits.items()},
            size=sum(file.size for file in manifest.stored()),
            stages=lineage.stages,
            notes=manifest.notes,
            seconds=time.monotonic() - self._started,
        )
