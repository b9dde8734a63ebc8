"""Raw datasets to memory-mapped tensor caches, and whole training batches from them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill import kinds
from batchmill.api import released_names
from batchmill.errors import BadRow, BatchmillError, CacheError, InputError, needing_packages
from batchmill.storage.paths import local_path

if TYPE_CHECKING:
    from batchmill.api.mixed import Mix
    from batchmill.api.reader import Cache

__all__ = ["BadRow", "BatchmillError", "CacheError", "InputError", "build", "kinds", "mix", "open"]

released_names.install()


def build(
    recipe: str | Path | Mapping[str, Any],
    out: str | Path = "caches",
    *,
    store: str | Path | None = None,
    device: str = "auto",
) -> Cache:
    """Build a recipe into `<out>/<name>` in this process, reusing all that is unchanged, and open the cache.

    The recipe is a file, a folder with a `recipe.toml`, or a dict of the same keys with a `name`.
    `out` and `store` are folders, or URLs of folders in a bucket.
    """
    source = recipe if isinstance(recipe, Mapping) else local_path(recipe, "the recipe").expanduser()
    with needing_packages("building this cache"):
        from batchmill.api.in_process import build_in_process
        from batchmill.pipeline.destination import Destination

        summary = build_in_process(source, Destination.of(out, store), str(device))
    return open(str(summary.path), digest=summary.digest)


def open(
    path: str | Path,
    *,
    digest: str | None = None,
    verify: bool = False,
    local: str | Path | None = None,
    disk_budget: int | None = None,
) -> Cache:
    """Open a cache, read-only. `digest` picks an earlier version; `verify` hashes every part, however large.

    The parts of a cache at a URL are fetched as they are needed, into a folder within `local` that holds at most
    `disk_budget` bytes. Those two have no effect on a local cache.
    """
    with needing_packages("opening a cache"):
        from batchmill.api.reader import open_cache

    return open_cache(path, digest, verify, local, disk_budget)


def mix(caches: Mapping[str, Cache], weights: Mapping[str, float] | None = None) -> Mix:
    """Several opened caches, by name, for one loader. Without `weights`, every sample comes once in an epoch."""
    with needing_packages("mixing caches"):
        from batchmill.api.mixed import Mix

    return Mix(caches, weights)
