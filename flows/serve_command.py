"""`batchmill serve`: offer the flows to a Prefect server, and run what it schedules."""

import re
import shlex
import tempfile
import zoneinfo
from contextlib import chdir
from pathlib import Path
from typing import Any

from prefect import Flow, serve
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from batchmill.api.discovery import find_recipes
from batchmill.errors import InputError, printable, quoted
from batchmill.pipeline.build import check_device_name
from batchmill.recipe.toml_file import read_toml
from flows.build_flow import build_all
from flows.build_options import BuildOptions
from flows.maintain import maintain
from flows.recovery import recovering
from flows.server import any_server

POLL_SECONDS = 2  # between two looks for runs that are due


def run_serve(
    recipes: list[str],
    options: BuildOptions,
    *,
    name: str | None,
    cron: str | None,
    clean_cron: str | None,
    timezone: str,
    port: int,
) -> None:
    check_device_name(options.device)
    options.check_paths(recipes)
    for recipe in find_recipes(recipes):
        read_toml(recipe)  # a mistyped path should fail now, and not when the schedule is due
    name = re.sub(r"[/%&><]", "-", name or Path.cwd().name) or "batchmill"  # Prefect refuses these characters
    parameters = options.flow_parameters(recipes)
    folders = {key: value for key, value in parameters.items() if key in ("out", "store", "folder")}
    deployments = [
        _deployment(build_all, name, parameters, _schedule("--cron", cron, timezone)),
        _deployment(maintain, name, folders, _schedule("--clean-cron", clean_cron, timezone)),
    ]
    starts_server = not get_current_settings().api.url
    # Runs start in the current folder. It must be an empty one, since a `flows` of the user's would hide this package.
    with any_server(ui_port=port), tempfile.TemporaryDirectory() as empty_folder, chdir(empty_folder):
        for deployment, when in zip(deployments, (cron, clean_cron), strict=True):
            schedule = f"at `{when}` ({timezone}), and on demand" if when else "on demand"
            print(printable(f"Serving {deployment.flow_name}/{name}, {schedule}"))
        _print_addresses(starts_server)
        with recovering():
            serve(*deployments, limit=1, query_seconds=POLL_SECONDS, print_starting_message=False)


def _print_addresses(is_own_server: bool) -> None:
    settings = get_current_settings()
    api_url = str(settings.api.url)
    if is_own_server:
        print(f"To reach this server from other commands: export PREFECT_API_URL={shlex.quote(api_url)}")
    print(f"Prefect UI: {settings.ui_url or api_url.removesuffix('/api')}", flush=True)


def _schedule(flag: str, cron: str | None, timezone: str) -> Schedule | None:
    if timezone not in zoneinfo.available_timezones():
        raise InputError(f"--timezone {quoted(timezone)} is unknown. Use a name such as UTC or Europe/Berlin.")
    try:
        return Cron(cron, timezone=timezone) if cron is not None else None
    except ValueError:
        raise InputError(f'{flag} {quoted(cron)} is no cron schedule. "0 2 * * *" is every night at two.') from None


def _deployment(
    flow: Flow[..., Any], name: str, parameters: dict[str, Any], schedule: Schedule | None
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name,
        schedule=schedule,
        parameters=parameters,
        concurrency_limit=1,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
