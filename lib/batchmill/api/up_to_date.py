"""A build that ends as soon as it finds work to do, so that a caller can put off starting a costly runner."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from batchmill.api.building import plan_for, start_build
from batchmill.cache.manifest import CURRENT
from batchmill.pipeline.build import Summary
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.stage import Plan
from batchmill.pipeline.store import Store
from batchmill.recipe import Recipe
from batchmill.recipe.toml_file import cache_name
from batchmill.sources.inputs import Inputs


class WorkToDo(Exception):
    """A shard is missing, or the cache needs a new version."""


def is_plainly_unbuilt(recipe: Path, destination: Destination) -> bool:
    """It costs one look at a disk, and loads no kind."""
    return isinstance(destination.out, Path) and not (destination.out / cache_name(recipe) / CURRENT).exists()


def confirm_up_to_date(
    recipe: Path, destination: Destination, device: str, progress: Callable[[str, int, int], None]
) -> Summary:
    """It takes the locks and makes the checks of any build. Where one would run a shard, it raises `WorkToDo`.

    The digests of the inputs that it has read by then are in the store's notes, for the build that follows.
    """
    with start_build(recipe, destination, device, _plan_sparing_fresh_files) as build:
        try:
            if build.catalog.is_empty() or build.target.current() is None:
                raise WorkToDo
            for stage in build.plan.stages:
                build.run_stage(stage, _give_up, partial(progress, build.title_of(stage)))
            return build.publish(before_new_version=_give_up)
        except WorkToDo:
            build.catalog.save_notes()
            raise


def _plan_sparing_fresh_files(recipe: Recipe, inputs: Inputs, store: Store) -> Plan:
    inputs.before_unremembered_read = _give_up  # the build that follows would have to read it again
    return plan_for(recipe, inputs, store)


def _give_up(*_: object) -> NoReturn:
    raise WorkToDo
