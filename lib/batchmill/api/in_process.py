"""Running a build in the calling process, one shard after another."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from batchmill.api.building import start_build
from batchmill.errors import cause_of, log
from batchmill.pipeline.build import Build, FinishedJob, Progress, Summary
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.jobs import Job, run_job
from batchmill.pipeline.stage import Stage
from batchmill.storage.retries import RETRY_DELAYS, is_transient


def build_in_process(
    recipe: Path | Mapping[str, Any],
    destination: Destination,
    device: str,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Summary:
    """`progress` is told a stage's title, how many of its shards are finished, and how many it has."""
    with start_build(recipe, destination, device) as build:
        for stage in build.plan.stages:
            _run_with_retries(build, stage, partial(progress, build.title_of(stage)))
        return build.publish()


def _run_with_retries(build: Build, stage: Stage, progress: Progress) -> None:
    for delay in [*RETRY_DELAYS, None]:  # None marks the last attempt
        try:
            build.run_stage(stage, _execute, progress)
            return
        except OSError as error:
            if delay is None or not is_transient(error):
                raise
            log.warning("%s failed (%s); trying again in %g s", build.title_of(stage), cause_of(error), delay)
            time.sleep(delay)


def _execute(jobs: Sequence[Job]) -> Iterator[FinishedJob]:
    for job in jobs:
        yield FinishedJob(job, run_job(job))
