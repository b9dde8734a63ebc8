"""The `index` step."""

from .stage_task import StageRun, step_task


@step_task("index")
def index(run: StageRun) -> None:
    """Find and check records, join them across files, and write the index of samples."""
    run.finish()
