"""Ending the runs whose process died without a word. Until they end, they keep their deployment's and pool's slots."""

import socket
import time
from pathlib import Path
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import TaskRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, StateType
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed

from batchmill.errors import cause_of, log
from flows.claims import Claim, abandoned, claims_folder, record

FOREIGN_SECONDS = 30 * 24 * 3600  # how long claims are kept for runs that may be another server's
UNFINISHED = [state for state in StateType if state not in TERMINAL_STATES]


def claim_this_run() -> None:
    """Each flow calls this first, so that its run can be ended if its process dies."""
    try:
        record(claims_folder(get_current_settings().home), Claim(UUID(flow_run.id), flow_run.run_count))
    except OSError as error:
        log.warning("if this run is killed, Prefect will go on showing it as running: %s", cause_of(error))


def tidy_earlier_runs() -> None:
    """End dead runs, but only warn if that fails, since the caller's own work matters more."""
    try:
        with get_client(sync_client=True) as client:
            end_dead_runs(client)
    except Exception as error:
        log.warning("could not look for runs that have died: %s", cause_of(error))


def end_dead_runs(client: SyncPrefectClient) -> None:
    for process in abandoned(claims_folder(get_current_settings().home)):
        subflows_first = reversed(process.claims)
        settled = [_settle(client, claim, process.file) for claim in subflows_first]
        if all(settled):
            process.file.unlink()


def _settle(client: SyncPrefectClient, claim: Claim, claims_file: Path) -> bool:
    """End the claimed run if it needs that. Gives whether the claim can be forgotten.

    It is kept if anything was ended just now, so that a later look finds the tasks that the server recorded late.
    """
    try:
        run = client.read_flow_run(claim.run)
    except ObjectNotFound:
        return time.time() - claims_file.stat().st_mtime > FOREIGN_SECONDS
    if run.run_count != claim.attempt:  # it was retried, and is another process's now
        return True
    message = f"Its process on {socket.gethostname()} is gone, as after SIGKILL, a reboot or the end of `serve`."
    match run.state_type:
        case StateType.RUNNING:
            client.set_flow_run_state(run.id, Crashed(message=message))
            log.warning("the run %s had died, and is now marked as crashed", run.name)
            _end_tasks(client, run, message)
            return False
        case StateType.CANCELLING:  # Prefect allows it no other end, and then ends its tasks
            client.set_flow_run_state(run.id, Cancelled(message=message))
            return False
        case StateType.CRASHED:
            return _end_tasks(client, run, message) == 0
        case _:
            return True


def _end_tasks(client: SyncPrefectClient, run: FlowRun, message: str) -> int:
    """Gives how many were unfinished."""
    unfinished = TaskRunFilter.model_validate(
        {"flow_run_id": {"any_": [run.id]}, "state": {"type": {"any_": UNFINISHED}}}
    )
    tasks = client.read_task_runs(task_run_filter=unfinished)
    for task in tasks:
        client.set_task_run_state(task.id, Crashed(message=message), force=True)
    return len(tasks)
