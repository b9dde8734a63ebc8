"""A stage's missing shards as Dask futures."""

from __future__ import annotations

import queue
import shutil
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from batchmill.errors import BatchmillError, bullets
from batchmill.pipeline.build import Build
from batchmill.pipeline.keys import library_version
from batchmill.pipeline.stage import Stage
from batchmill.pipeline.store import RUNNING, Job, Receipt
from batchmill.pipeline.worker import Setup, attempt, code_digest, deaths
from batchmill.recipe.file_keys import named_files

from .dask_cluster import Cluster, Placement, gpu_workers
from .stopping import POLL_SECONDS

if TYPE_CHECKING:
    from distributed import Future

QUEUED_PER_THREAD = 4  # enough to keep workers busy; more would only load the scheduler
CHECKED_FILES = 1_000
LOOK_SECONDS = 2
DEADLY = 3  # deaths under one shard, after which it is taken for their cause
MOST_SUBMISSIONS = 4


def fan_out(
    build: Build, stage: Stage, cluster: Cluster, placement: Placement, jobs: Sequence[Job]
) -> Iterator[tuple[Job, Receipt]]:
    """Results as they finish. After a failure no more are started, and the first job's error is raised."""
    cluster.client()
    versions = {name: library_version(name) for name in stage.libraries}
    setup = Setup(code_digest(), versions, build.store.folder / RUNNING / uuid.uuid4().hex)
    setup.marks.mkdir(parents=True)
    try:
        files = [*(path for _, path in named_files(build.recipe)), *build.files_read(job.key for job in jobs)]
        cluster.check(setup, list(dict.fromkeys(files))[:CHECKED_FILES])
        yield from _Shards(build, stage, cluster, placement, setup, jobs).results()
    finally:
        shutil.rmtree(setup.marks, ignore_errors=True)


class _Shards:
    def __init__(
        self, build: Build, stage: Stage, cluster: Cluster, placement: Placement, setup: Setup, jobs: Sequence[Job]
    ) -> None:
        self._build, self._stage, self._cluster, self._placement, self._setup = build, stage, cluster, placement, setup
        self._jobs = [replace(job, device=placement.device) for job in jobs]
        self._client = cluster.client()
        self._waiting = deque(range(len(jobs)))
        self._running: dict[Future[Receipt | Exception], int] = {}
        self._finished: queue.SimpleQueue[Future[Receipt | Exception]] = queue.SimpleQueue()
        self._submissions: Counter[int] = Counter()
        self._errors: dict[int, Exception] = {}
        self._threads, self._looked = 1, -float("inf")

    def results(self) -> Iterator[tuple[Job, Receipt]]:
        try:
            while self._running or (self._waiting and not self._errors):
                self._cluster.stop.pause()
                if time.monotonic() - self._looked > LOOK_SECONDS:
                    self._look_at_workers()
                while self._waiting and not self._errors and len(self._running) < QUEUED_PER_THREAD * self._threads:
                    self._submit(self._waiting.popleft())
                try:
                    yield from self._collect(self._finished.get(timeout=POLL_SECONDS))
                except queue.Empty:
                    continue
        finally:
            for future in self._running:
                future.release()
        if self._errors:
            raise self._errors[min(self._errors)]

    def _submit(self, number: int) -> None:
        future = self._client.submit(
            attempt,
            self._jobs[number],
            self._setup,
            key=f"{self._stage.step}-{uuid.uuid4().hex}",
            workers=self._placement.workers,
            resources=self._placement.resources,
        )
        self._submissions[number] += 1
        self._running[future] = number
        future.add_done_callback(self._finished.put)

    def _collect(self, future: Future[Receipt | Exception]) -> Iterator[tuple[Job, Receipt]]:
        from distributed import KilledWorker

        number = self._running.pop(future)
        try:
            result = future.result()
        except Exception as error:
            result = error
        future.release()  # else Dask would compute it again if its worker died
        if isinstance(result, Receipt):
            yield self._jobs[number], result
        elif not isinstance(result, KilledWorker):
            self._errors[number] = result
        elif deaths(self._setup, self._jobs[number]) >= DEADLY:
            self._errors[number] = self._deadly(number)
        elif self._submissions[number] < MOST_SUBMISSIONS:
            self._waiting.appendleft(number)  # Dask also blames the shards that were only queued on a worker
        else:
            self._errors[number] = BatchmillError(f"workers keep dying in `{self._stage.name}`. See their logs.")

    def _look_at_workers(self) -> None:
        """Dask lets a shard wait for ever for a worker that can run it."""
        if not self._client.nthreads():
            try:
                self._cluster.wait_for_workers()
            except BatchmillError:
                self._cluster.stop.pause()
                died = Counter({n: deaths(self._setup, self._jobs[n]) for n in self._running.values()})
                if +died:
                    raise self._deadly(died.most_common(1)[0][0], ", and no worker is left") from None
                raise
        if self._placement.resources and not gpu_workers(self._client):
            raise ConnectionError("the last worker with a GPU has left")  # the stage is retried, and placed anew
        self._threads, self._looked = max(sum(self._client.nthreads().values()), 1), time.monotonic()

    def _deadly(self, number: int, aftermath: str = "") -> BatchmillError:
        job = self._jobs[number]
        count = deaths(self._setup, job)
        return BatchmillError(
            f"a worker died {'once' if count == 1 else f'{count} times'} under one shard of `{self._stage.name}`"
            f"{aftermath}. The shard works on:{bullets(self._build.places_behind(job.key))}\n"
            + "The workers may have been stopped from outside, as by a time limit; if so, build again. " * (count == 1)
            + "The shard may need more memory than a worker has: use fewer or larger workers, or check that input."
        )
