"""Starting a build: loading the recipe, taking the locks, and asking the kind for its plan."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from batchmill.api.freezing import with_frozen_epochs
from batchmill.api.recipe_file import load_recipe, recipe_of
from batchmill.errors import BatchmillError, InputError, log
from batchmill.pipeline.bucket_catalog import BucketCatalog
from batchmill.pipeline.build import Build, MakePlan, check_device_name
from batchmill.pipeline.catalog import Catalog
from batchmill.pipeline.destination import Destination, cache_lock, store_lock
from batchmill.pipeline.stage import Plan
from batchmill.pipeline.store import Store
from batchmill.recipe import Recipe
from batchmill.registry import find_kind
from batchmill.sources.inputs import Inputs
from batchmill.storage.files import NO_ROOM
from batchmill.storage.locks import locked
from batchmill.storage.scratch import own_scratch
from batchmill.storage.transfers import Place


def plan_for(recipe: Recipe, inputs: Inputs, store: Store) -> Plan:
    """The kind's own stages, and then those that write frozen epochs."""
    return with_frozen_epochs(find_kind(recipe.kind).plan(recipe, inputs), recipe, store)


@contextmanager
def start_build(
    source: Path | Mapping[str, Any], destination: Destination, device: str, make_plan: MakePlan = plan_for
) -> Iterator[Build]:
    """While this is open, no other build writes a cache on a disk, and `clean` leaves a store on a disk alone."""
    check_device_name(device)
    recipe = recipe_of(source) if isinstance(source, Mapping) else load_recipe(source)
    with _explaining_a_full_disk(destination), ExitStack() as locks:
        _take_locks(recipe.name, destination, locks)
        cache = destination.out / recipe.name
        with catalog_of(destination.store, cache) as catalog:
            yield Build(recipe, make_plan, cache, catalog, device)


@contextmanager
def catalog_of(store: Place, cache: Place) -> Iterator[Catalog]:
    if isinstance(store, Path):
        yield Catalog(Store(store), cache, store)
        return
    with TemporaryDirectory(dir=own_scratch().folder()) as folder:
        yield BucketCatalog(store, cache, Path(folder))


def _take_locks(name: str, destination: Destination, locks: ExitStack) -> None:
    def warn_of_other_build() -> None:
        log.warning("%s: waiting for another build of %s", name, destination.out / name)

    def warn_of_cleaning() -> None:
        log.warning("%s: waiting for the cleaning of %s", name, destination.store)

    try:
        if isinstance(destination.out, Path):
            locks.enter_context(locked(cache_lock(destination.out / name), when_busy=warn_of_other_build))
        if isinstance(destination.store, Path):
            locks.enter_context(locked(store_lock(destination.store), shared=True, when_busy=warn_of_cleaning))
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
