"""File locks that die with their holder. The filelock package has no shared lock on a plain file."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn


class Busy(Exception):
    """Someone else holds the lock."""


def refuse_to_wait() -> NoReturn:
    """A `when_busy` for `locked`."""
    raise Busy


@contextmanager
def locked(path: Path, shared: bool = False, when_busy: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold the lock. If someone else has it, call `when_busy` and then wait, unless that call raises."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            when_busy()
            fcntl.flock(descriptor, mode)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may still have the descriptor
        os.close(descriptor)
