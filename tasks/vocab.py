"""The `vocab` step."""

from .stage_task import StageRun, step_task


@step_task("vocab")
def vocab(run: StageRun) -> None:
    """Merge counts into vocabularies."""
    run.finish()
