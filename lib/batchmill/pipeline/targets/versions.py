"""What publishing is in any place."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Manifest
from batchmill.errors import CacheError, InputError
from batchmill.pipeline.store import Blob
from batchmill.storage.transfers import Damaged, Place, discard_damaged

_FIRST_WRITTEN = {layout.PARTS, layout.FILES, layout.VERSIONS}  # all that an interrupted first build leaves


def refuse_other_things(cache: Place, names: Iterable[str], is_folder: bool = True) -> None:
    """For a place without any version, given the names at its top."""
    if not is_folder or {name for name in names if not name.startswith(".")} - _FIRST_WRITTEN:
        raise InputError(f"{cache} exists and is not a cache. Choose another output folder, or another `name`.")


def substance(manifest: Manifest) -> object:
    """What makes a version a new one. Shard keys count: `plan` compares with them, and `clean` keeps their results."""
    keys = [stage.shard_keys for stage in manifest.lineage.stages]
    split_order = list(manifest.splits)
    return manifest.model_dump(mode="json", exclude={"lineage"}), split_order, manifest.lineage.inputs, keys


def next_version(manifest: Manifest, versions: Sequence[Place]) -> str:
    """Its path in the cache. `versions` has the newest first."""
    number = int(versions[0].name.partition("-")[0]) + 1 if versions else 1
    return f"{layout.VERSIONS}/{number:08}-{manifest.digest}.json"


@contextmanager
def explaining_damage(blob: Blob, is_from_store: bool) -> Iterator[None]:
    """A damaged file of a store is removed, so that its shard runs again. One of another cache is left alone."""
    try:
        yield
    except Damaged as fault:
        if not is_from_store:
            raise CacheError(f"{blob.path} {fault}. Run `batchmill verify` on its cache, and build it again.") from None
        raise discard_damaged(blob.path, fault) from None
