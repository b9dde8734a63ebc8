"""Running a build in the calling process, one shard after another."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchmill.errors import log
from batchmill.pipeline.build import Build, Destination, Progress, Summary, no_progress, start_build
from batchmill.pipeline.retries import RETRY_DELAYS, may_pass
from batchmill.pipeline.stage import Stage
from batchmill.pipeline.store import Job, Receipt, run_job


def build_in_process(recipe: Path, destination: Destination, device: str, progress: Progress = no_progress) -> Summary:
    with start_build(recipe, destination, device, progress) as build:
        for stage in build.plan.stages:
            _run_with_retries(build, stage)
        return build.publish()


def _run_with_retries(build: Build, stage: Stage) -> None:
    for delay in [*RETRY_DELAYS, None]:
        try:
            build.run_stage(stage, _execute)
            return
        except OSError as error:
            if delay is None or not may_pass(error):
                raise
            log.warning("%s: %s failed (%s); trying again in %g s", build.recipe.name, stage.name, error, delay)
            time.sleep(delay)


def _execute(jobs: Sequence[Job]) -> Iterator[tuple[Job, Receipt]]:
    return ((job, run_job(job)) for job in jobs)
