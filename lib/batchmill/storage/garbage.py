"""Keeping Python's garbage collector from searching where there is nothing to find."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """For large imports in a process of batchmill's own. Their objects live to the end, and are never searched."""
    with without_collection():
        yield
        gc.freeze()
