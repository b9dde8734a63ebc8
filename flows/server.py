"""A Prefect server for the length of one command, unless the user has configured one.

Prefect's own temporary server shares the terminal's signals: Ctrl-C leaves the run hanging, and SIGTERM orphans it.
"""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from batchmill.errors import BatchmillError, InputError
from batchmill.locks import locked

HOST = "127.0.0.1"
START_SECONDS = 120  # the first start makes the database
STOP_SECONDS = 5


@contextmanager
def any_server(ui_port: int | None = None) -> Iterator[None]:
    """Flows that run inside report to the configured server, or else to a temporary one."""
    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise BatchmillError(
                    f"the Prefect server at {url} does not answer ({error}). "
                    "Start it, unset PREFECT_API_URL, or build with --in-process."
                )
        yield
        return
    with temporary_server(ui_port) as url, temporary_settings({PREFECT_API_URL: url}):
        try:
            yield
        finally:
            EventsWorker.drain_all(timeout=STOP_SECONDS)
            APILogWorker.drain_all(timeout=STOP_SECONDS)


@contextmanager
def temporary_server(ui_port: int | None = None) -> Iterator[str]:
    """Gives its API's address. It keeps its runs in Prefect's usual database, where a later UI shows them.

    With a port, it also has the UI and runs the schedules.
    """
    settings = get_current_settings()
    settings.home.mkdir(parents=True, exist_ok=True)
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{bypassed},{HOST}" if bypassed else HOST
    flags = {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1", "PREFECT__SERVER_FINAL": "1"}
    if ui_port is not None:
        ui_files = str(settings.home / "ui")  # by default they are copied into Prefect's own package
        flags = {"PREFECT_UI_API_URL": "/api", "PREFECT_UI_STATIC_DIRECTORY": ui_files, "PREFECT__SERVER_FINAL": "1"}
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        # Two first starts at once would both try to make the database.
        with locked(settings.home / "batchmill-server.lock"):
            with _listen(ui_port or 0) as listener:
                port = listener.getsockname()[1]
                process = subprocess.Popen(
                    [sys.executable, "-P", str(Path(__file__).with_name("server_process.py")), str(listener.fileno())],
                    env=os.environ | settings.to_environment_variables(exclude_unset=True) | flags,
                    pass_fds=[listener.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            stack.callback(_stop, process)
            if not _healthy(port):
                log.seek(0)
                raise BatchmillError(
                    f"a temporary Prefect server did not start:\n{log.read().decode(errors='replace')[-1500:]}\n"
                    "Point PREFECT_HOME at an empty local folder, or build with --in-process."
                )
        yield f"http://{HOST}:{port}/api"


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on port {port} ({error}). Choose another with --port; or, if a Prefect server is there, "
            f"export PREFECT_API_URL=http://{HOST}:{port}/api"
        ) from None


def _healthy(port: int) -> bool:
    """The request waits in the socket's queue until the server is ready, and fails at once if it dies."""
    connection = http.client.HTTPConnection(HOST, port, timeout=START_SECONDS)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == http.client.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=STOP_SECONDS)  # closing its input is the signal
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
