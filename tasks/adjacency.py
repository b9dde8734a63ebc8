"""The `adjacency` step."""

from .stage_task import StageRun, step_task


@step_task("adjacency")
def adjacency(run: StageRun) -> None:
    """Prune sparse subgraphs to node and edge arrays."""
    run.finish()
