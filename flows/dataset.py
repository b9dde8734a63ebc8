"""The subflow that builds one recipe: a task run for each stage, then publishing."""

import logging
from contextvars import ContextVar
from pathlib import Path

from prefect import flow, get_run_logger
from prefect.futures import PrefectFuture
from prefect.runtime import flow_run

from batchmill.errors import BatchmillError
from batchmill.pipeline.build import Build, Destination, Summary, start_build
from flows.watching import WATCHER
from tasks.cluster import Cluster
from tasks.stage_task import StageRun
from tasks.steps import TASK_OF_STEP

CLUSTER: ContextVar[Cluster] = ContextVar("cluster")  # set by the parent flow, whose subflows share it


@flow(name="batchmill-dataset", persist_result=False)
def build_dataset(recipe: str, out: str, store: str, device: str) -> Summary:
    """Build one recipe into its cache, reusing every shard that the store has."""
    with start_build(Path(recipe), Destination.of(out, store), device, WATCHER.get().progress) as build:
        _run_stages(build, CLUSTER.get())
        summary = build.publish(prefect_run=flow_run.id)
    for note in summary.notes:
        get_run_logger().warning("%s", note)
    return summary


def _run_stages(build: Build, cluster: Cluster) -> None:
    futures: dict[str, PrefectFuture[None]] = {}
    try:
        for stage in build.plan.stages:
            task = TASK_OF_STEP[stage.step].with_options(task_run_name=literally(stage.name))
            needs = [futures[name] for name in stage.needs]
            futures[stage.name] = task.submit(StageRun(build, stage, cluster), return_state=False, wait_for=needs)
        for future in futures.values():
            future.wait()
    except BaseException:  # a signal or a cancellation
        cluster.stopping.set()
        raise
    # In the plan's order, the first stage that did not complete is one that failed, not one that waited for it.
    for future in futures.values():
        future.result()


def literally(name: str) -> str:
    """Prefect takes a run's name for a format string."""
    return name.replace("{", "{{").replace("}", "}}")


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], BatchmillError):
        record.msg, record.args, record.exc_info = "%s", (record.exc_info[1],), None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_traceback)
