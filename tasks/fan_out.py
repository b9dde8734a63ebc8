"""Running a stage's missing shards on Dask's workers, and coping with workers that die."""

from __future__ import annotations

import math
import queue
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from batchmill.errors import BatchmillError, bullets
from batchmill.pipeline.build import Build, FinishedJob
from batchmill.pipeline.jobs import Job
from batchmill.pipeline.keys import library_version
from batchmill.pipeline.marks import deaths, new_marks
from batchmill.pipeline.stage import Stage
from batchmill.pipeline.store import Receipt
from batchmill.pipeline.worker import Setup, attempt, code_digest
from batchmill.recipe.file_keys import named_files

from .dask_cluster import Cluster, Placement, gpu_workers
from .stopping import POLL_SECONDS

if TYPE_CHECKING:
    from distributed import Future

QUEUED_PER_THREAD = 4  # enough to keep workers busy; more would only load the scheduler
TAIL_PER_THREAD = 16  # a stage's last shards go largest first, so that its workers finish together
CHECKED_FILES = 1_000  # at most so many inputs are looked for on each worker
LOOK_SECONDS = 2  # between two looks at which workers there are
DEADLY = 3  # after so many workers have died under one shard, it is taken for the cause
MOST_SUBMISSIONS = 4  # of one shard


def fan_out(
    build: Build, stage: Stage, cluster: Cluster, placement: Placement, jobs: Sequence[Job]
) -> Iterator[FinishedJob]:
    """Gives each job as it finishes. After a failure no later one is started, and the earliest error is raised."""
    cluster.client()  # connect before anything is written
    versions = {name: library_version(name) for name in stage.libraries}
    with new_marks(build.store) as marks:
        setup = Setup(code_digest(), versions, marks)
        cluster.check(setup, _files_to_check(build, jobs))
        yield from _Dispatcher(build, stage, cluster, placement, setup, jobs).results()


def _files_to_check(build: Build, jobs: Sequence[Job]) -> list[Path]:
    named = [path for _, path in named_files(build.recipe)]
    read = build.files_read(job.key for job in jobs)
    copied = {*build.inputs.scripts, *(path for path in read if path.parent == build.inputs.memory)}
    files = [path for path in dict.fromkeys([*named, *read]) if path not in copied]
    return files[:CHECKED_FILES]


class _Dispatcher:
    """Keeps the workers supplied with jobs. It knows each job by its number in the list."""

    def __init__(
        self, build: Build, stage: Stage, cluster: Cluster, placement: Placement, setup: Setup, jobs: Sequence[Job]
    ) -> None:
        self._build = build
        self._stage = stage
        self._cluster = cluster
        self._placement = placement
        self._setup = setup
        self._jobs = [replace(job, device=placement.device, is_on_worker=True) for job in jobs]
        self._client = cluster.client()
        self._waiting = deque(range(len(jobs)))
        self._running: dict[Future[Receipt | Exception], int] = {}
        self._finished: queue.SimpleQueue[Future[Receipt | Exception]] = queue.SimpleQueue()
        self._submissions: Counter[int] = Counter()
        self._errors: dict[int, Exception] = {}
        self._threads = 1  # of all workers together
        self._last_look = -math.inf

    def results(self) -> Iterator[FinishedJob]:
        try:
            while self._running or self._waiting:
                self._cluster.stop.raise_if_set()
                if time.monotonic() - self._last_look > LOOK_SECONDS:
                    self._look_at_workers()
                while self._waiting and len(self._running) < QUEUED_PER_THREAD * self._threads:
                    self._submit(self._take_next())
                try:
                    future = self._finished.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    continue
                if finished := self._collect(future):
                    yield finished
        finally:
            for future in self._running:
                future.release()
        if self._errors:
            raise self._errors[min(self._errors)]

    def _take_next(self) -> int:
        if self._threads == 1 or len(self._waiting) > TAIL_PER_THREAD * self._threads:
            return self._waiting.popleft()
        largest = max(self._waiting, key=lambda number: self._build.bytes_read(self._jobs[number].key))
        self._waiting.remove(largest)
        return largest

    def _submit(self, number: int) -> None:
        future = self._client.submit(
            attempt,
            self._jobs[number],
            self._setup,
            key=f"{self._stage.step}-{uuid.uuid4().hex}",
            workers=self._placement.workers,
            resources=self._placement.resources,
            fifo_timeout="0ms",  # else Dask would reorder those that are submitted together
        )
        self._submissions[number] += 1
        self._running[future] = number
        future.add_done_callback(self._finished.put)

    def _collect(self, future: Future[Receipt | Exception]) -> FinishedJob | None:
        """Gives the job if it succeeded. Otherwise its error is noted, or it waits for another try."""
        from distributed import KilledWorker

        number = self._running.pop(future)
        try:
            result = future.result()
        except Exception as error:
            result = error
        future.release()  # else Dask would compute it again if its worker died
        if isinstance(result, Receipt):
            return FinishedJob(self._jobs[number], result)
        if not isinstance(result, KilledWorker):
            self._errors[number] = result
        elif self._deaths(number) >= DEADLY:
            self._errors[number] = self._deadly_shard_error(number)
        elif self._submissions[number] < MOST_SUBMISSIONS:
            self._waiting.appendleft(number)  # Dask also blames the shards that were only queued on a worker
        else:
            self._errors[number] = BatchmillError(f"workers keep dying in `{self._stage.name}`. See their logs.")
        if self._errors:
            first_failed = min(self._errors)
            self._waiting = deque(waiting for waiting in self._waiting if waiting < first_failed)
        return None

    def _look_at_workers(self) -> None:
        """Without this, Dask would let a shard wait for ever for a worker that can run it."""
        if not self._client.nthreads():
            self._wait_for_workers()
        if self._placement.resources and not gpu_workers(self._client):
            raise ConnectionError("the last worker with a GPU has left")  # the stage is retried, and placed anew
        self._threads = max(sum(self._client.nthreads().values()), 1)
        self._last_look = time.monotonic()

    def _wait_for_workers(self) -> None:
        """If none comes back, blame the shard under which the most of them died, if there is one."""
        try:
            self._cluster.wait_for_workers()
        except BatchmillError:
            self._cluster.stop.raise_if_set()
            suspect = max(self._running.values(), key=self._deaths, default=None)
            if suspect is not None and self._deaths(suspect):
                raise self._deadly_shard_error(suspect, ", and no worker is left") from None
            raise

    def _deaths(self, number: int) -> int:
        return deaths(self._setup.marks, self._jobs[number].key)

    def _deadly_shard_error(self, number: int, aftermath: str = "") -> BatchmillError:
        count = self._deaths(number)
        how_often = f"{count} times"
        advice = "The shard may need more memory than a worker has: use fewer or larger workers, or check that input."
        if count == 1:
            how_often = "once"
            advice = f"The workers may have been stopped from outside, as by a time limit; if so, build again. {advice}"
        places = self._build.places_behind(self._jobs[number].key)
        return BatchmillError(
            f"a worker died {how_often} under one shard of `{self._stage.name}`{aftermath}. "
            f"The shard works on:{bullets(places)}\n{advice}"
        )
