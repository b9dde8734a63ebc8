"""Finishing a run that has nothing to do, without Prefect."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from batchmill.api.discovery import find_recipes
from batchmill.api.up_to_date import WorkToDo, confirm_up_to_date, is_plainly_unbuilt
from batchmill.pipeline.build import Summary
from batchmill.pipeline.destination import Destination
from flows.lineage_events import Emitter
from flows.outcomes import Failure, Outcome, build_each
from flows.watching import Watcher


def finish_if_idle(paths: Sequence[Path], destination: Destination, device: str, watcher: Watcher) -> bool:
    """Gives whether every cache is up to date. Only then are outcomes reported, and OpenLineage events sent.

    A recipe that fails is left to the flow too, which retries what may pass, and records the rest.
    """
    if any(is_plainly_unbuilt(recipe, destination) for recipe in find_recipes(paths)):
        return False

    def confirm(recipe: Path) -> Summary:
        return confirm_up_to_date(recipe, destination, device, watcher.progress)

    summaries = []

    def keep(outcome: Outcome) -> None:
        if isinstance(outcome, Failure):
            raise WorkToDo
        summaries.append(outcome)

    try:
        build_each(paths, confirm, keep)
    except WorkToDo:
        return False
    with closing(Emitter()) as emitter:
        for summary in summaries:
            emitter.after(summary)
            watcher.finished(summary)
    return True
