"""The flow that builds every recipe given. `python -m flows.build_all` is `batchmill build`."""

if __name__ == "__main__":
    import sys

    from flows.cli import main

    # Dask's workers would import the main module again, and Prefect with it.
    sys.modules["__main__"].__spec__ = None
    del sys.modules["__main__"].__file__
    main(["build", *sys.argv[1:]])

from pathlib import Path

from prefect import State, flow
from prefect.states import Failed

from batchmill.pipeline.build import Destination, Summary
from batchmill.recipe import cache_name
from flows.dataset import CLUSTER, build_dataset, literally
from flows.outcomes import Failure, build_each
from flows.watching import WATCHER
from tasks.cluster import Cluster


@flow(name="batchmill-build-all", persist_result=False)
def build_all(
    recipes: list[str] | None = None,
    out: str = "caches",
    store: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
) -> list[Summary] | State[None]:
    """Build each recipe in a subflow. One that fails does not stop the others, and fails this run at the end.

    Args:
        recipes: Recipe files, or folders of them. With none, the bundled examples.
        out: The folder that holds the caches.
        store: The folder that holds the results of shards; by default `.store` in `out`.
        workers: The number of local Dask workers; by default one for each core, up to 8.
        scheduler: The address of a Dask scheduler to use in place of local workers.
        device: Where the batch step runs: auto, cpu, cuda or cuda:N.
    """
    destination = Destination.of(out, store)

    def in_subflow(path: Path) -> Summary:
        named = build_dataset.with_options(flow_run_name=literally(cache_name(path)))
        return named(str(path), str(destination.out), str(destination.store), device)

    cluster = Cluster(workers, scheduler)
    token = CLUSTER.set(cluster)
    try:
        outcomes = build_each(recipes or [], in_subflow, WATCHER.get().finished)
    finally:
        CLUSTER.reset(token)
        cluster.close()
    if failures := [outcome for outcome in outcomes if isinstance(outcome, Failure)]:
        return Failed(message="\n".join(failure.message for failure in failures))
    return [outcome for outcome in outcomes if isinstance(outcome, Summary)]
