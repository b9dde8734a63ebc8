"""`batchmill build`: the flow under a server, or the same stages in this process."""

import gc
import os
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

from batchmill.api.in_process import build_in_process
from batchmill.errors import BatchmillError, InputError
from batchmill.pipeline.build import Summary, check_device_name
from batchmill.pipeline.destination import Destination
from flows.build_options import BuildOptions
from flows.console import ConsoleWatcher, print_json, print_outcomes
from flows.lineage_events import Emitter
from flows.outcomes import Failure, build_each
from flows.server_launch import launched
from flows.tasks import cluster_choice
from flows.watching import WATCHER


def run_build(recipes: list[str], options: BuildOptions, in_process: bool, as_json: bool) -> bool:
    """Whether every recipe was built."""
    check_device_name(options.device)
    options.check_paths(recipes)
    if options.choice() != cluster_choice.ClusterChoice() and in_process:
        raise InputError("--in-process and the flags for workers each say where shards run; give one of them")
    watcher = ConsoleWatcher()
    with watcher.showing():
        (_run_here if in_process else _run_flow)(recipes, options, watcher)
    (print_json if as_json else print_outcomes)(watcher.outcomes)
    return not any(isinstance(outcome, Failure) for outcome in watcher.outcomes)


def _run_here(recipes: list[str], options: BuildOptions, watcher: ConsoleWatcher) -> None:
    destination = Destination.of(options.out, options.store)

    def build(path: Path) -> Summary:
        return emitter.around(partial(build_in_process, path, destination, options.device, watcher.progress), path)

    with closing(Emitter()) as emitter:
        build_each(recipes, build, watcher.finished)


def _run_flow(recipes: list[str], options: BuildOptions, watcher: ConsoleWatcher) -> None:
    # Prefect's log still goes to the server; the console shows the watcher's.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    WATCHER.set(watcher)
    # Only Prefect knows whether a profile names a server, and by the time that it is imported, this one is half up.
    with nullcontext() if os.environ.get("PREFECT_API_URL") else launched() as early:
        gc.disable()  # the import makes half a million objects that all stay
        from flows.build_flow import build_all
        from flows.server import any_server

        gc.freeze()
        gc.enable()
        with any_server(early):
            state = build_all(**options.flow_parameters(recipes), return_state=True)
    if not state.is_completed() and not any(isinstance(outcome, Failure) for outcome in watcher.outcomes):
        raise BatchmillError(f"the Prefect run ended as {state.name}: {state.message}")
