"""A Prefect server for the length of one command, unless the user has configured one.

Prefect's own temporary server shares the terminal's signals: Ctrl-C leaves the run hanging, and SIGTERM orphans it.
"""

import http.client
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

import httpx
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from batchmill.errors import BatchmillError, cause_of
from batchmill.storage.locks import locked
from flows.server_launch import HOST, STOP_SECONDS, WITHOUT_SERVICES, Launched, launched

START_SECONDS = 120  # the first start makes the database
SHOWN_LOG_CHARS = 1500


@contextmanager
def any_server(early: Launched | None = None, ui_port: int | None = None) -> Iterator[None]:
    """Flows that run inside this report to the configured server, or else to a temporary one.

    `early` is a temporary server that was launched before Prefect was imported.
    """
    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise _no_answer(url, error)
        with _explaining_silence(url):
            yield
        return
    with temporary_server(early, ui_port) as url, temporary_settings({PREFECT_API_URL: url}), _explaining_silence(url):
        try:
            yield
        finally:  # send what is still queued while the server is there
            EventsWorker.drain_all(timeout=STOP_SECONDS)
            APILogWorker.drain_all(timeout=STOP_SECONDS)


@contextmanager
def _explaining_silence(url: str) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        raise _no_answer(url, error) from None


def _no_answer(url: str, error: Exception) -> BatchmillError:
    return BatchmillError(
        f"the Prefect server at {url} does not answer ({cause_of(error)}). "
        "Start it, unset PREFECT_API_URL, or build with --in-process."
    )


@contextmanager
def temporary_server(early: Launched | None = None, ui_port: int | None = None) -> Iterator[str]:
    """Gives its API's address. It keeps its runs in Prefect's usual database, where a later UI shows them.

    With a port, it also has the UI and runs the schedules.
    """
    home = get_current_settings().home
    _reach_host_without_proxy()
    if ui_port is None:
        settings = WITHOUT_SERVICES
    else:  # by default, the UI's files would be copied into Prefect's own package
        settings = {"PREFECT_UI_API_URL": "/api", "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui")}
    with nullcontext(early) if early else launched(settings, ui_port or 0) as server:
        with locked(home / "batchmill-server.lock"):  # two first starts at once would both make the database
            if fault := _start(server):
                server.log.seek(0)
                log_tail = server.log.read().decode(errors="replace")[-SHOWN_LOG_CHARS:]
                raise BatchmillError(
                    f"a temporary Prefect server did not start: {fault}.\n{log_tail}"
                    "Point PREFECT_HOME at an empty local folder, or build with --in-process."
                )
        yield f"http://{HOST}:{server.port}/api"


def _reach_host_without_proxy() -> None:
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{hosts},{HOST}" if hosts else HOST


def _start(server: Launched) -> str | None:
    """Tell the server to start, and wait for it. Gives what went wrong, if anything.

    The request waits in the socket's queue until the server is ready, and fails at once if it dies.
    """
    assert server.process.stdin
    connection = http.client.HTTPConnection(HOST, server.port, timeout=START_SECONDS)
    try:
        with closing(connection):
            server.process.stdin.write(b".")
            connection.request("GET", "/api/health")
            status = connection.getresponse().status
    except TimeoutError:
        return f"it timed out after {START_SECONDS:g} seconds, as on a busy machine or a slow disk"
    except (OSError, http.client.HTTPException):
        return "its process ended"
    return None if status == http.client.OK else f"it answered with the status {status}"
