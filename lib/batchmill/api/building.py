"""Starting a build: loading the recipe, taking the locks, and asking the kind for its plan."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from batchmill.api.freezing import with_frozen_epochs
from batchmill.api.recipe_file import load_recipe, recipe_of
from batchmill.errors import BatchmillError, InputError, log
from batchmill.pipeline.build import Build, check_device_name
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.stage import Plan
from batchmill.pipeline.store import Store
from batchmill.recipe import Recipe
from batchmill.registry import find_kind
from batchmill.sources.inputs import Inputs
from batchmill.storage.files import NO_ROOM
from batchmill.storage.locks import locked


def plan_for(recipe: Recipe, inputs: Inputs, store: Store) -> Plan:
    """The kind's own stages, and then those that write frozen epochs."""
    return with_frozen_epochs(find_kind(recipe.kind).plan(recipe, inputs), recipe, store)


@contextmanager
def start_build(source: Path | Mapping[str, Any], destination: Destination, device: str) -> Iterator[Build]:
    """While this is open, no other build writes the recipe's cache, and `clean` leaves the store alone."""
    check_device_name(device)
    recipe = recipe_of(source) if isinstance(source, Mapping) else load_recipe(source)
    with _explaining_a_full_disk(destination), ExitStack() as locks:
        _take_locks(recipe.name, destination, locks)
        yield Build(recipe, plan_for, destination, device)


def _take_locks(name: str, destination: Destination, locks: ExitStack) -> None:
    def warn_of_other_build() -> None:
        log.warning("%s: waiting for another build of %s", name, destination.out / name)

    def warn_of_cleaning() -> None:
        log.warning("%s: waiting for the cleaning of %s", name, destination.store)

    try:
        locks.enter_context(locked(destination.cache_lock(name), when_busy=warn_of_other_build))
        locks.enter_context(locked(destination.store_lock, shared=True, when_busy=warn_of_cleaning))
    except OSError as error:
        place = error.filename or destination.out
        raise InputError(f"cannot write to {place}: {error.strerror}. Choose another folder.") from None


@contextmanager
def _explaining_a_full_disk(destination: Destination) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        place = error.filename or f"a file in {destination.out}, {destination.store} or the temporary folder"
        raise BatchmillError(
            f"no room is left for {place}: {error.strerror}. "
            "Make some, with `batchmill clean` for one, and build again; the finished shards are kept."
        ) from None
