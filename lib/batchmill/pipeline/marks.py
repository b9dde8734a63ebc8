"""The marks that running shards leave in the store. One that outlasts its shard tells that the worker died."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from batchmill.errors import BatchmillError
from batchmill.pipeline.store import RUNNING, Store
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import Place, at_once


@contextmanager
def new_marks(store: Store) -> Iterator[Place]:
    """A folder for the marks of one attempt at a stage."""
    marks = store.folder / RUNNING / uuid.uuid4().hex
    if isinstance(marks, Path):
        marks.mkdir(parents=True)
    try:
        yield marks
    finally:
        if isinstance(marks, Path):
            shutil.rmtree(marks, ignore_errors=True)
        else:
            with suppress(OSError, BatchmillError):  # `clean` removes what stays
                at_once(Remote.remove, [marks / name for name in marks.listing()])


def can_mark(marks: Place) -> bool:
    """A bucket is not asked, since the first mark meets its refusal, which says more."""
    return isinstance(marks, Remote) or os.access(marks, os.W_OK)


@contextmanager
def marking(marks: Place, key: str) -> Iterator[None]:
    if isinstance(marks, Remote):
        start = marks / f"{key}-{uuid.uuid4().hex}"
        start.write(b".")
        yield
        start.remove()
        return
    with (marks / key).open("ab") as file:
        file.write(b".")  # one byte for each start
    yield
    (marks / key).unlink(missing_ok=True)


def deaths(marks: Place, key: str) -> int:
    """How often this shard was running when its worker died."""
    if isinstance(marks, Remote):
        return len([name for name in marks.listing() if name.startswith(key)])
    return (marks / key).stat().st_size if (marks / key).exists() else 0
