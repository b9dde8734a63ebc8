"""What the six tasks share: running one stage, retrying it, and reporting on it."""

from collections.abc import Callable
from typing import Any

from prefect import State, Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from batchmill.errors import log
from batchmill.pipeline.build import Build
from batchmill.pipeline.retries import RETRY_DELAYS, may_pass
from batchmill.pipeline.stage import Stage, Step
from tasks.cluster import Cluster
from tasks.fan_out import fan_out


class StageRun:
    """A task's one argument. It is no dataclass, since Prefect would walk through and copy one."""

    def __init__(self, build: Build, stage: Stage, cluster: Cluster) -> None:
        self.build = build
        self.stage = stage
        self.cluster = cluster
        self._last_error: str | None = None

    def finish(self, on_gpu: bool = False) -> None:
        """Run the shards that the store lacks, so that a retry redoes only what failed."""
        self.cluster.pause()
        if self._last_error:
            log.warning("%s: trying %s again, after: %s", self.build.recipe.name, self.stage.name, self._last_error)
        try:
            record = self.build.run_stage(self.stage, lambda jobs: fan_out(self.cluster, jobs, on_gpu))
        except Exception as error:
            self._last_error = (str(error).strip() or repr(error)).splitlines()[-1]
            raise
        get_run_logger().info("%d shards built, %d reused, in %.1f s", record.built, record.reused, record.seconds)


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
    return isinstance(state.data, Exception) and may_pass(state.data)
