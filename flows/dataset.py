"""The subflow that builds one recipe: a task run for each stage, then publishing."""

from concurrent.futures import wait
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from prefect import State, flow, get_run_logger
from prefect.futures import PrefectConcurrentFuture
from prefect.runtime import flow_run

from batchmill.api.building import start_build
from batchmill.cache.ancestry import Ancestry
from batchmill.errors import BatchmillError
from batchmill.pipeline.build import Build, Summary
from batchmill.pipeline.destination import Destination
from batchmill.recipe.toml_file import cache_name
from flows import artifacts
from flows.dead_runs import claim_this_run
from flows.lineage_events import Emitter
from flows.run_log import literally
from flows.run_summary import in_words
from flows.tasks import dask_cluster, endings, scanning, stage_task, steps, stopping
from flows.watching import WATCHER


@dataclass(frozen=True)
class Shared:
    """What the parent flow sets up once for all its subflows."""

    dask: dask_cluster.Cluster
    emitter: Emitter


SHARED: ContextVar[Shared] = ContextVar("shared")


@flow(name="batchmill-dataset", persist_result=False)
def build_dataset(recipe: str, out: str, store: str, device: str) -> Summary | State[Any]:
    """Build one recipe into its cache, reusing every shard that the store has."""
    claim_this_run()
    shared = SHARED.get()

    def build_and_publish() -> Summary:
        with start_build(Path(recipe), Destination.of(out, store), device) as build:
            build.inputs.scanners = scanning.ClusterScanners(shared.dask, build.catalog)
            _run_stages(build, shared.dask)
            return build.publish(prefect_run=flow_run.id)

    try:
        summary = shared.emitter.around(build_and_publish, Path(recipe), flow_run.id)
    except (BatchmillError, OSError) as error:
        return endings.ended_by(error, cache_name(Path(recipe)))
    artifacts.post_dataset(summary)
    get_run_logger().info("%s", in_words(summary))
    return summary


def _run_stages(build: Build, dask: dask_cluster.Cluster) -> None:
    futures: dict[str, PrefectConcurrentFuture[None]] = {}
    ancestry: Ancestry[str] = Ancestry()  # the UI draws an arrow for each task that one waits for
    try:
        for stage in build.plan.stages:
            task = steps.TASK_OF_STEP[stage.step].with_options(task_run_name=literally(stage.name))
            progress = partial(WATCHER.get().progress, build.title_of(stage))
            run = stage_task.StageRun(build, stage, dask, progress)
            needed = [futures[name] for name in ancestry.add(stage.name, stage.needs)]
            submitted = task.submit(run, return_state=False, wait_for=needed)
            futures[stage.name] = cast(PrefectConcurrentFuture[None], submitted)
        for future in futures.values():
            # In short waits, since a signal that the system hands to another thread would not end a long one.
            while wait([future.wrapped_future], stopping.POLL_SECONDS).not_done:
                pass
            future.wait()
    except BaseException:  # a signal or a cancellation
        dask.stop.set()
        raise
    # Raise the first error in the plan's order. It is from a stage that failed, and not from one that waited for it.
    for future in futures.values():
        future.result()
