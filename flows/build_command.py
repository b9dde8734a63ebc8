"""`batchmill build`: the flow under a server, or the same stages in this process."""

import os
import signal
from pathlib import Path
from types import FrameType

from batchmill.errors import BatchmillError, InputError
from batchmill.pipeline.build import Destination, check_device_name
from batchmill.pipeline.in_process import build_in_process
from flows.console import ConsoleWatcher, print_json, print_outcomes
from flows.outcomes import Failure, build_each
from flows.watching import WATCHER


def run_build(
    recipes: list[str],
    destination: Destination,
    workers: int | None,
    scheduler: str | None,
    device: str,
    in_process: bool,
    as_json: bool,
) -> bool:
    """Whether every recipe was built."""
    check_device_name(device)
    if workers is not None and workers < 1:
        raise InputError(f"--workers should be at least 1, not {workers}")
    if sum([workers is not None, scheduler is not None, in_process]) > 1:
        raise InputError("--workers, --scheduler and --in-process each say where shards run; give one of them")
    signal.signal(signal.SIGTERM, _unwind)
    watcher = ConsoleWatcher()
    with watcher.showing():
        if in_process:
            build_each(
                recipes, lambda path: build_in_process(path, destination, device, watcher.progress), watcher.finished
            )
        else:
            _run_flow(recipes, destination, workers, scheduler, device, watcher)
    (print_json if as_json else print_outcomes)(watcher.outcomes)
    return not any(isinstance(outcome, Failure) for outcome in watcher.outcomes)


def _unwind(number: int, _frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _run_flow(
    recipes: list[str],
    destination: Destination,
    workers: int | None,
    scheduler: str | None,
    device: str,
    watcher: ConsoleWatcher,
) -> None:
    # Prefect's log still goes to the server; the console shows the watcher's.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from flows.build_all import build_all
    from flows.server import any_server

    WATCHER.set(watcher)
    paths = [str(Path(recipe).absolute()) for recipe in recipes]
    with any_server():
        state = build_all(
            paths, str(destination.out), str(destination.store), workers, scheduler, device, return_state=True
        )
    if not state.is_completed() and not any(isinstance(outcome, Failure) for outcome in watcher.outcomes):
        raise BatchmillError(f"the Prefect run ended as {state.name}: {state.message}")
