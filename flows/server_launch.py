"""Starting and stopping the temporary server's process.

Nothing here imports Prefect, so the server and its parent can both spend that time at once.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from batchmill.errors import InputError

HOST = "127.0.0.1"
STOP_SECONDS = 5
WITHOUT_SERVICES = {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1"}
# By default each change of a task's state is a transaction, and the next subflow waits seconds for them.
_IN_BATCHES = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
}
# A run holds its slot by a lease. By default a restart forgets all leases, so that a dead run's slot is never freed,
# and a live run stops for want of its lease.
_LASTING_LEASES = {"PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem"}


@dataclass(frozen=True)
class Launched:
    """A server's process. It imports Prefect, and starts to serve once it gets a byte on its standard input."""

    process: subprocess.Popen[bytes]
    port: int
    log: IO[bytes]


@contextmanager
def launched(settings: Mapping[str, str] = WITHOUT_SERVICES, port: int = 0) -> Iterator[Launched]:
    """With port 0, any free port is taken."""
    script = Path(__file__).with_name("server_process.py")
    with tempfile.TemporaryFile() as log:
        with _listen(port) as listener:
            port = listener.getsockname()[1]
            process = subprocess.Popen(
                [sys.executable, "-P", str(script), str(listener.fileno())],
                env={**_IN_BATCHES, **_LASTING_LEASES, **os.environ, **settings, "PREFECT__SERVER_FINAL": "1"},
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        try:
            yield Launched(process, port, log)
        finally:
            _stop(process)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on port {port} ({error}). Choose another with --port; or, if a Prefect server is there, "
            f"export PREFECT_API_URL=http://{HOST}:{port}/api"
        ) from None


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=STOP_SECONDS)  # closing its input is the signal
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
