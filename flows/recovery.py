"""Keeping schedules going after a kill or a reboot: beside `batchmill serve`, or as `batchmill recover`."""

import contextvars
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowFilter, FlowFilterName, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.settings import get_current_settings
from prefect.states import Scheduled

from batchmill.errors import InputError, cause_of, log, printable
from flows.build_flow import build_all
from flows.dead_runs import end_dead_runs, tidy_earlier_runs
from flows.maintain import maintain

LOOK_SECONDS = 5  # between two looks for dead runs
START_LIMIT = timedelta(minutes=5)  # as long as Prefect gives a run to start; a process takes seconds


def run_recover() -> None:
    if not (url := get_current_settings().api.url):
        raise InputError("`recover` needs the server that the worker uses. Set PREFECT_API_URL to its address.")
    print(printable(f"Looking for runs of {url} that die on this machine"), flush=True)
    _keep_looking(threading.Event())


@contextmanager
def recovering() -> Iterator[None]:
    """Keep looking for dead runs in a thread. One look comes first, so that a waiting run finds its slot free.

    Another comes last, since Prefect's runner kills its runs as it stops, often before they have told the server.
    """
    tidy_earlier_runs()
    stop = threading.Event()
    looking = threading.Thread(target=contextvars.copy_context().run, args=[_keep_looking, stop], daemon=True)
    looking.start()
    try:
        yield
    finally:
        stop.set()
        looking.join(LOOK_SECONDS)
        tidy_earlier_runs()


def _keep_looking(stop: threading.Event) -> None:
    last_fault = None
    while not stop.is_set():
        try:
            with get_client(sync_client=True) as client:
                end_dead_runs(client)
                reschedule_unstarted_runs(client)
            last_fault = None
        except Exception as error:  # after a reboot, the server may come up later
            fault = cause_of(error)
            if fault != last_fault and not stop.is_set():
                log.warning("could not look for runs that have died, and will keep trying: %s", fault)
            last_fault = fault
        stop.wait(LOOK_SECONDS)


def reschedule_unstarted_runs(client: SyncPrefectClient) -> None:
    """A run that was killed as it started holds a slot, but has left no claim.

    Nothing proves that it is dead, so it is scheduled again and not marked as crashed.
    """
    ours = FlowFilter(name=FlowFilterName(any_=[build_all.name, maintain.name]))
    pending = FlowRunFilter.model_validate({"state": {"type": {"any_": [StateType.PENDING]}}})
    for run in client.read_flow_runs(flow_filter=ours, flow_run_filter=pending):
        if _is_overdue(run) and _starts_as_process(client, run):
            client.set_flow_run_state(run.id, Scheduled(message="It did not start, and is scheduled again."))
            log.warning("the run %s did not start, and is scheduled again", run.name)


def _is_overdue(run: FlowRun) -> bool:
    return run.state is not None and datetime.now(UTC) - run.state.timestamp > START_LIMIT


def _starts_as_process(client: SyncPrefectClient, run: FlowRun) -> bool:
    """In other pools, a run may wait hours for a machine."""
    if run.work_pool_name:
        return client.read_work_pool(run.work_pool_name).type == "process"
    return run.deployment_id is not None
