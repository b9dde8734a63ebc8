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
from flows.console import ConsoleWatcher, print_outcomes, print_outcomes_as_json
from flows.lineage_events import Emitter
from flows.outcomes import build_each
from flows.server_launch import launched
from flows.tasks import cluster_choice
from flows.watching import WATCHER


def run_build(recipes: list[str], options: BuildOptions, in_process: bool, as_json: bool) -> bool:
    """Gives whether every recipe was built."""
    check_device_name(options.device)
    options.check_paths(recipes)
    has_flags_for_workers = options.choice() != cluster_choice.ClusterChoice()
    if in_process and has_flags_for_workers:
        raise InputError("--in-process and the flags for workers each say where shards run; give one of them")
    watcher = ConsoleWatcher()
    with watcher.showing():
        if in_process:
            _run_here(recipes, options, watcher)
        else:
            _run_flow(recipes, options, watcher)
    if as_json:
        print_outcomes_as_json(watcher.outcomes)
    else:
        print_outcomes(watcher.outcomes)
    return not watcher.saw_failure


def _run_here(recipes: list[str], options: BuildOptions, watcher: ConsoleWatcher) -> None:
    destination = Destination.of(options.out, options.store)
    emitter = Emitter()

    def build_with_events(path: Path) -> Summary:
        build = partial(build_in_process, path, destination, options.device, watcher.progress)
        return emitter.around(build, path)

    with closing(emitter):
        build_each(recipes, build_with_events, watcher.finished)


def _run_flow(recipes: list[str], options: BuildOptions, watcher: ConsoleWatcher) -> None:
    # Prefect's log still goes to the server; the console shows the watcher's.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    WATCHER.set(watcher)
    # Importing Prefect is slow, so a temporary server starts loading meanwhile. Only after the import is it known
    # whether a profile names another server, and then `any_server` ends this one.
    with nullcontext() if os.environ.get("PREFECT_API_URL") else launched() as early_server:
        gc.disable()  # the import makes half a million objects, and none of them is garbage
        from flows.build_flow import build_all
        from flows.server import any_server

        gc.freeze()
        gc.enable()
        with any_server(early_server):
            state = build_all(**options.flow_parameters(recipes), return_state=True)
    if not state.is_completed() and not watcher.saw_failure:
        raise BatchmillError(f"the Prefect run ended as {state.name}: {state.message}")
