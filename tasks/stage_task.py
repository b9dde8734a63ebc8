"""What the six tasks share: running one stage, retrying it, and reporting on it."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast
from uuid import UUID

from prefect import State, Task, get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from batchmill.errors import cause_of, counted, log
from batchmill.pipeline.build import Build, Progress
from batchmill.pipeline.stage import Stage, Step
from batchmill.pipeline.store import Job, Receipt
from batchmill.storage.retries import RETRY_DELAYS, is_transient

from .dask_cluster import Cluster, Placement
from .fan_out import fan_out

REPORT_SECONDS = 2


class StageRun:
    """A task's one argument. It is no dataclass, since Prefect would walk through and copy one."""

    def __init__(self, build: Build, stage: Stage, cluster: Cluster, progress: Progress) -> None:
        self.build = build
        self.stage = stage
        self.cluster = cluster
        self._progress = progress
        self._last_error: str | None = None
        self._bar: UUID | None = None
        self._reported = 0.0

    def finish(self, place: Callable[[], Placement] = Placement) -> None:
        """Run the shards that the store lacks, so that a retry redoes only what failed."""

        def execute(jobs: Sequence[Job]) -> Iterator[tuple[Job, Receipt]]:
            return fan_out(self.build, self.stage, self.cluster, place(), jobs)

        if self._last_error:
            log.warning("%s: trying again, after: %s", self.build.title_of(self.stage), self._last_error)
        try:
            record = self.cluster.stop.call(lambda: self.build.run_stage(self.stage, execute, self._report))
        except Exception as error:
            self.cluster.stop.pause()  # an error that the stop caused is not retried
            self._last_error = cause_of(error).splitlines()[-1]
            raise
        built = counted(record.built, "shard")
        get_run_logger().info("%s: %s built, %d reused, in %.1f s", record.name, built, record.reused, record.seconds)

    def _report(self, done: int, total: int) -> None:
        """A stage with nothing to do gets no bar in the UI."""
        self._progress(done, total)
        is_due = done == total or time.monotonic() - self._reported > REPORT_SECONDS
        if not is_due or (self._bar is None and done == total):
            return
        self._reported, percent, words = time.monotonic(), 100 * done / total, f"{done:,} of {total:,} shards"
        try:
            if self._bar is None:
                self._bar = cast(UUID, create_progress_artifact(percent, description=words))
            else:
                update_progress_artifact(self._bar, percent, description=words)
        except Exception:  # a server that restarts must not cost the stage
            get_run_logger().debug("could not report progress", exc_info=True)


def step_task(step: Step) -> Callable[[Callable[[StageRun], None]], Task[[StageRun], None]]:
    """The store is the only cache: Prefect's own would skip the checks on what is reused."""
    return task(
        name=step,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_worth_retrying,
    )


def _worth_retrying(_task: Any, _run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, Exception) and is_transient(state.data)
