"""What the six tasks share: running one stage, retrying it, and reporting on it."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, cast
from uuid import UUID

from prefect import State, Task, get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from batchmill.errors import BatchmillError, cause_of, counted, log
from batchmill.pipeline.build import Build, FinishedJob, Progress
from batchmill.pipeline.jobs import Job
from batchmill.pipeline.stage import Stage, Step
from batchmill.storage.retries import RETRY_DELAYS, is_transient

from .artifact_keys import artifact_key
from .dask_cluster import Cluster, Placement
from .endings import ended_by
from .fan_out import fan_out

REPORT_SECONDS = 2  # between two updates of a progress bar in the UI


class StageRun:
    """A task's one argument. It is no dataclass, since Prefect would walk through and copy one."""

    def __init__(self, build: Build, stage: Stage, cluster: Cluster, progress: Progress) -> None:
        self.build = build
        self.stage = stage
        self.cluster = cluster
        self._progress = progress
        self._last_error: str | None = None
        self._bar: UUID | None = None
        self._last_report = 0.0

    def finish(self, place: Callable[[], Placement] | None = None) -> None:
        """Run the shards that the store lacks, so that a retry redoes only what failed.

        `place` may start the cluster, so it is called only if a shard is missing. By default it follows `on_gpu`.
        """
        if place is None:
            place = self.cluster.batch_placement if self.stage.on_gpu else Placement

        def execute(jobs: Sequence[Job]) -> Iterator[FinishedJob]:
            return fan_out(self.build, self.stage, self.cluster, place(), jobs)

        if self._last_error:
            log.warning("%s: trying again, after: %s", self.build.title_of(self.stage), self._last_error)
        try:
            record = self.cluster.stop.call(lambda: self.build.run_stage(self.stage, execute, self._report))
        except Exception as error:
            self.cluster.stop.raise_if_set()  # an error that the stop caused is not retried
            self._last_error = cause_of(error).splitlines()[-1]
            raise
        built = counted(record.built, "shard")
        get_run_logger().info("%s: %s built, %d reused, in %.1f s", record.name, built, record.reused, record.seconds)

    def _report(self, done: int, total: int) -> None:
        self._progress(done, total)
        if done == total and self._bar is None:  # a stage with nothing to do gets no bar
            return
        if done == total or time.monotonic() - self._last_report > REPORT_SECONDS:
            self._last_report = time.monotonic()
            self._show_in_ui(done, total)

    def _show_in_ui(self, done: int, total: int) -> None:
        percent = 100 * done / total
        words = f"{done:,} of {counted(total, 'shard')}"
        try:
            if self._bar is None:
                key = artifact_key(self.build.recipe.name, self.stage.name)
                self._bar = cast(UUID, create_progress_artifact(percent, key, words))
            else:
                update_progress_artifact(self._bar, percent, description=words)
        except Exception:  # a server that restarts must not fail the stage
            get_run_logger().debug("could not report progress", exc_info=True)


StepTask = Task[[StageRun], State[Any] | None]


def step_task(step: Step) -> Callable[[Callable[[StageRun], None]], StepTask]:
    """The decorator of a step's task. Prefect's own cache is off, since it would skip the checks on what is reused."""
    as_task = task(
        name=step,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_worth_retrying,
    )

    def decorate(function: Callable[[StageRun], None]) -> StepTask:
        @wraps(function)
        def run_to_its_end(run: StageRun) -> State[Any] | None:
            try:
                function(run)
            except BatchmillError as error:
                return ended_by(error, run.stage.name)
            return None

        return as_task(run_to_its_end)

    return decorate


def _worth_retrying(_task: Any, _run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, Exception) and is_transient(state.data)
