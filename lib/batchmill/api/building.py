"""Starting a build: loading the recipe, taking the locks, and asking the kind for its plan."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from batchmill.api.freezing import with_frozen_epochs
from batchmill.api.recipe_file import load_recipe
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
def start_build(recipe_file: Path, destination: Destination, device: str) -> Iterator[Build]:
    """Be the only build of this recipe's cache, and keep `clean` away from the store."""
    check_device_name(device)
    recipe = load_recipe(recipe_file)
    waiting = partial(log.warning, "%s: waiting for %s of %s", recipe.name)
    with _explaining_a_full_disk(destination), ExitStack() as locks:
        try:
            other_build = partial(waiting, "another build", destination.out / recipe.name)
            locks.enter_context(locked(destination.cache_lock(recipe.name), when_busy=other_build))
            cleaning = partial(waiting, "the cleaning", destination.store)
            locks.enter_context(locked(destination.store_lock, shared=True, when_busy=cleaning))
        except OSError as error:
            place = error.filename or destination.out
            raise InputError(f"cannot write to {place}: {error.strerror}. Choose another folder.") from None
        yield Build(recipe, plan_for, destination, device)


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
