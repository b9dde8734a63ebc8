"""Raw datasets to memory-mapped tensor caches, and whole training batches from them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from batchmill import kinds
from batchmill.api import released_names
from batchmill.errors import BatchmillError, CacheError, InputError
from batchmill.storage.paths import local_path

if TYPE_CHECKING:
    from batchmill.api.reader import Cache

__all__ = ["BatchmillError", "CacheError", "InputError", "build", "kinds", "open"]

released_names.install()


def build(
    recipe: str | Path, out: str | Path = "caches", *, store: str | Path | None = None, device: str = "auto"
) -> Cache:
    """Build a recipe into `<out>/<name>` in this process, reusing all that is unchanged, and open the cache."""
    from batchmill.api.in_process import build_in_process
    from batchmill.pipeline.destination import Destination

    recipe_file = local_path(recipe, "the recipe").expanduser()
    summary = build_in_process(recipe_file, Destination.of(out, store), str(device))
    return open(summary.path, digest=summary.digest)


def open(path: str | Path, *, digest: str | None = None, verify: bool = False) -> Cache:
    """Open a cache, read-only. `digest` picks an earlier version; `verify` hashes every part, however large."""
    from batchmill.api.reader import Cache

    return Cache(local_path(path, "the cache").expanduser(), digest, verify)
