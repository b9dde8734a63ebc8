"""Claims: a process lists the runs that it has started in a file, which it keeps locked for as long as it lives.

A free lock proves that the process is gone. Silence would not: its run may be slow, suspended or cut off.
"""

import fcntl
import functools
import os
import re
import socket
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from batchmill.storage.files import replacing, sync_folder
from batchmill.storage.locks import Busy, locked, refuse_to_wait


@dataclass(frozen=True)
class Claim:
    run: uuid.UUID
    attempt: int  # a retry keeps the run's id, and may start on another machine


@dataclass(frozen=True)
class Abandoned:
    """The claims of a process that has ended, in whatever way."""

    file: Path
    claims: list[Claim]


def claims_folder(home: Path) -> Path:
    """One for each machine, since a shared disk may not share its locks."""
    return home / "batchmill-runs" / socket.gethostname()


def record(folder: Path, claim: Claim) -> None:
    file = _file_of_this_process(folder)
    file.write(f"{claim.run} {claim.attempt}\n")
    file.flush()
    os.fsync(file.fileno())  # it must outlast a power cut


@functools.cache
def _file_of_this_process(folder: Path) -> TextIO:
    """It is never closed, since Prefect sets a run's last state after the flow has returned."""
    with replacing(folder / uuid.uuid4().hex) as temporary:
        file = temporary.open("w")
        fcntl.flock(file, fcntl.LOCK_EX)  # before anyone can find it
    sync_folder(folder)
    return file


def abandoned(folder: Path) -> Iterator[Abandoned]:
    """The files whose lock is free. Each is held until the next is asked for, so only one process deals with it."""
    for file in folder.glob("[!.]*"):
        with suppress(Busy), locked(file, when_busy=refuse_to_wait):
            lines = re.findall(r"([0-9a-f-]{36}) (\d+)\n", file.read_text(errors="replace"))
            yield Abandoned(file, [Claim(uuid.UUID(run), int(attempt)) for run, attempt in lines])
