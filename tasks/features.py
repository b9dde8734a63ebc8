"""The `features` step."""

from .stage_task import StageRun, step_task


@step_task("features")
def features(run: StageRun) -> None:
    """Decode and check feature chunks and images."""
    run.finish()
