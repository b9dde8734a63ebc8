"""The flow that builds every recipe given."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, cast

from prefect import State, flow
from prefect.states import Failed
from pydantic import Field

from batchmill.pipeline.build import DEVICE_PATTERN, Summary
from batchmill.pipeline.destination import Destination
from batchmill.recipe.toml_file import cache_name
from batchmill.storage.paths import local_path
from flows import artifacts
from flows.dataset import SHARED, Shared, build_dataset
from flows.dead_runs import claim_this_run, tidy_earlier_runs
from flows.lineage_events import Emitter
from flows.outcomes import Failure, Outcome, build_each
from flows.parameters import Out, StartFolder, StoreFolder, start_folder
from flows.run_log import literally, logging_to_prefect
from flows.run_summary import in_words, summarizing
from flows.tasks import cluster_choice, dask_cluster
from flows.watching import WATCHER


@flow(name="batchmill-build-all", persist_result=False)
def build_all(
    recipes: list[str] | None = None,
    out: Out = "caches",
    store: StoreFolder = None,
    folder: StartFolder = None,
    device: Annotated[str, Field(pattern=DEVICE_PATTERN)] = "auto",
    workers: Annotated[int, Field(ge=1)] | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    cluster_options: dict[str, Any] | None = None,
    wait: Annotated[float, Field(ge=0)] = cluster_choice.WAIT_SECONDS,
) -> list[Summary] | State[None]:
    """Build each recipe in a subflow. One that fails does not stop the others, and fails this run at the end.

    Args:
        recipes: Recipe files, or folders of them. With none, the bundled examples.
        device: Where the steps that can use a GPU run: auto, cpu, cuda or cuda:N.
        workers: The number of Dask workers to start; by default one for each core, up to 8.
        scheduler: The address of a Dask scheduler to use in place of local workers.
        cluster: A Dask cluster class to start the workers with, such as dask_jobqueue.SLURMCluster.
        cluster_options: The keyword arguments of that class.
        wait: How many seconds a cluster may be without workers.
    """
    claim_this_run()
    recipes = recipes or []
    start = start_folder(folder, out, store, *recipes)
    destination = Destination.of(out, store, start)
    paths = [start / local_path(recipe, "the recipe").expanduser() for recipe in recipes]
    choice = cluster_choice.ClusterChoice(workers, scheduler, cluster, cluster_options or {}, wait)

    def build_in_subflow(path: Path) -> Summary:
        subflow = build_dataset.with_options(flow_run_name=literally(cache_name(path)))
        # A subflow that returns a failed state raises its error here.
        return cast(Summary, subflow(str(path), str(destination.out), str(destination.store), device))

    outcomes: list[Outcome] = []

    def note(outcome: Outcome) -> None:
        outcomes.append(outcome)
        WATCHER.get().finished(outcome)

    with (
        summarizing(outcomes),
        logging_to_prefect(),
        closing(Emitter()) as emitter,
        closing(dask_cluster.Cluster(choice, device)) as dask,
    ):
        tidy_earlier_runs()
        token = SHARED.set(Shared(dask, emitter))
        try:
            build_each(paths, build_in_subflow, note)
        finally:
            SHARED.reset(token)
        artifacts.post_summary(outcomes)
    if failures := [outcome for outcome in outcomes if isinstance(outcome, Failure)]:
        return Failed(message="\n".join(map(in_words, failures)))
    return [outcome for outcome in outcomes if isinstance(outcome, Summary)]
