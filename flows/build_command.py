"""`batchmill build`: the flow under a server, or the same stages in this process."""

import os
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

from batchmill.api.in_process import build_in_process
from batchmill.errors import BatchmillError, InputError
from batchmill.pipeline.build import Summary, check_device_name
from batchmill.pipeline.destination import Destination
from batchmill.storage.garbage import importing
from batchmill.storage.paths import local_path
from flows.build_options import BuildOptions
from flows.console import ConsoleWatcher, print_outcomes, print_outcomes_as_json
from flows.idle_run import finish_if_idle
from flows.lineage_events import Emitter
from flows.outcomes import build_each
from flows.server_choice import has_configured_server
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
    with importing():
        has_server = has_configured_server()
    if not has_server:
        paths = [local_path(recipe, "the recipe").expanduser() for recipe in recipes]
        if finish_if_idle(paths, Destination.of(options.out, options.store), options.device, watcher):
            return
        watcher.start_over()
    WATCHER.set(watcher)
    # Importing Prefect is slow, so a temporary server starts loading meanwhile.
    with nullcontext() if has_server else launched() as early_server:
        with importing():
            from flows.build_flow import build_all
            from flows.server import any_server
        with any_server(early_server):
            state = build_all(**options.flow_parameters(recipes), return_state=True)
    if not state.is_completed() and not watcher.saw_failure:
        raise BatchmillError(f"the Prefect run ended as {state.name}: {state.message}")
