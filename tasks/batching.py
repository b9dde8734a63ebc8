"""The `batch` step."""

from .stage_task import StageRun, step_task


@step_task("batch")
def batch(run: StageRun) -> None:
    """Make the cache's final tensors: with torch on a GPU if there is one, and else with NumPy."""
    run.finish(run.cluster.batch_placement)
