"""The `tokenize` step."""

from .stage_task import StageRun, step_task


@step_task("tokenize")
def tokenize(run: StageRun) -> None:
    """Turn text into tokens."""
    run.finish()
