"""The `batchmill` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Annotated, NoReturn

from batchmill.errors import BatchmillError, cause_of, needing_packages, printable
from batchmill.pipeline.destination import KEEP_DAYS, Destination, folder_or_bucket
from batchmill.storage.paths import local_path
from batchmill.storage.remote import is_url

with needing_packages("the `batchmill` command"):  # the light install lacks them
    from cyclopts import App, Parameter

    from flows.build_options import BuildOptions


def version_text() -> str:
    from importlib.metadata import version

    from batchmill.compiled import loops

    return f"{version('batchmill')}\n{loops.status()}"


app = App(
    version=version_text,
    version_format="plaintext",
    name="batchmill",
    help="Build tensor caches from recipes, and inspect them. Example: `batchmill init text my-data`",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
Digest = Annotated[str | None, Parameter(help="The version to look at; by default the current one.")]
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
Out = Annotated[str, Parameter(help="The folder or bucket URL that holds the caches.")]
Store = Annotated[
    str | None,
    Parameter(help="The folder or bucket URL that holds the results of shards; by default `.store` in `--out`."),
]
DEFAULTS = BuildOptions()
SIGNAL_STATUS = 128  # a process that a signal ends exits with this plus the signal's number


@app.command
def build(*recipes: str, options: BuildOptions = DEFAULTS, in_process: bool = False, json: Json = False) -> bool:
    """Build caches, reusing all that is unchanged. Example: `batchmill build csqa.toml --workers 4`

    Args:
        recipes: Recipe files, or folders of them. With none, the bundled examples.
        in_process: Run the same stages here, without Prefect or Dask.
    """
    from flows.build_command import run_build

    return run_build(list(recipes), options, in_process, json)


@app.command
def plan(*recipes: str, out: Out = "caches", store: Store = None, json: Json = False) -> bool:
    """Say what a build will or may redo, and why. It writes nothing. Example: `batchmill plan csqa.toml`

    Args:
        recipes: Recipe files, or folders of them. With none, the bundled examples.
    """
    from flows.plan_command import run_plan

    return run_plan(list(recipes), Destination.of(out, store), json)


@app.command
def serve(
    *recipes: str,
    cron: str | None = None,
    clean_cron: str | None = None,
    timezone: str = "UTC",
    name: str | None = None,
    port: int = 4200,
    options: BuildOptions = DEFAULTS,
) -> None:
    """Build on a schedule and from the Prefect UI. Example: `batchmill serve recipes --cron "0 2 * * *"`

    Args:
        recipes: Recipe files, or folders of them, which each run reads anew. With none, the bundled examples.
        cron: When to build; by default only on demand.
        clean_cron: When to verify and clean; by default only on demand.
        timezone: The time zone of both schedules.
        name: The deployments' name; by default the current folder's.
        port: Where a server with its UI is started on loopback, if Prefect is configured for none.
    """
    from flows.serve_command import run_serve

    run_serve(list(recipes), options, name=name, cron=cron, clean_cron=clean_cron, timezone=timezone, port=port)


@app.command
def recover() -> None:
    """Beside a work pool's worker, keep ending the runs that die on this machine. Example: `batchmill recover &`"""
    from flows.recovery import run_recover

    run_recover()


@app.command
def clean(*, out: Out = "caches", store: Store = None, keep_days: float = KEEP_DAYS, dry_run: bool = False) -> None:
    """Remove old versions, and what no cache uses. Example: `batchmill clean --keep-days 30 --dry-run`

    Args:
        keep_days: How long a replaced version stays, and an unused result in the store.
        dry_run: Only say what would be removed.
    """
    from batchmill.pipeline.cleaning.clean import clean

    cleaned = clean(Destination.of(out, store), keep_days, dry_run)
    print(printable(str(cleaned)))


@app.command
def init(source: str, target: Path | None = None, /) -> None:
    """Write a commented recipe for your data, or copy a kind's example. Example: `batchmill init reviews.csv`

    Args:
        source: A file or folder of your own data, or a kind of dataset.
        target: The recipe to write, or a folder for it; for a kind, a new or empty folder. By default it is named
            for the source.
    """
    from flows.init_command import run_init

    run_init(source, target)


@app.command
def show(
    cache: str,
    /,
    *,
    sample: int | None = None,
    split: str | None = None,
    augment: bool = False,
    length: int | None = None,
    separate_documents: bool = False,
    digest: Digest = None,
    json: Json = False,
) -> None:
    """Describe a cache, or decode one sample. Example: `batchmill show caches/csqa --sample 17`

    Args:
        cache: The cache's folder or URL.
        sample: Print the sample at this position, from 0, as a model sees it.
        split: The sample's split; by default the first.
        augment: Augment the sample, as in epoch 0 with seed 0.
        length: For a corpus, the window's tokens; by default the recipe's.
        separate_documents: For a corpus, print each document of the window apart.
    """
    from flows import show_command

    show_command.show(cache, digest, sample, split, augment, json, length, separate_documents)


@app.command
def report(cache: str, page: Path | None = None, /, *, digest: Digest = None) -> None:
    """Write one HTML page of statistics, plots and samples. Example: `batchmill report caches/csqa`

    Args:
        cache: The cache's folder or URL.
        page: The file to write; by default the cache's name with .html, in the current folder.
    """
    from flows import cache_commands

    cache_commands.report(cache, page and local_path(page, "the page"), digest)


@app.command
def trace(cache: str, split: str, position: int, /, *, digest: Digest = None, json: Json = False) -> None:
    """Name a sample's files and lines, and the run that built it. Example: `batchmill trace caches/csqa train 17`

    Args:
        cache: The cache's folder or URL.
        split: The split's name.
        position: The sample's position in the split, from 0.
    """
    from flows import cache_commands

    cache_commands.trace(cache, split, position, digest, json)


@app.command
def verify(cache: str, /, *, json: Json = False) -> bool:
    """Hash all of a cache, and mark what is damaged for the next build. Example: `batchmill verify caches/csqa`

    Args:
        cache: The cache's folder, or its URL in a bucket.
    """
    from flows import cache_commands

    place = folder_or_bucket(cache, "the cache") if is_url(cache) else local_path(cache, "the cache")
    return cache_commands.verify(place, json)


@app.command
def push(cache: str, url: str, /, *, digest: Digest = None) -> None:
    """Send what a bucket lacks of a cache. Example: `batchmill push caches/csqa s3://bucket/caches/csqa`

    Args:
        cache: The cache's folder, or its URL.
        url: The cache's own folder in the bucket.
    """
    from flows import copy_commands

    copy_commands.push(cache, url, digest)


@app.command
def pull(url: str, cache: str, /, *, digest: Digest = None) -> None:
    """Fetch what a folder lacks of a cache. Example: `batchmill pull s3://bucket/caches/csqa caches/csqa`

    Args:
        url: The cache's URL.
        cache: The cache's own folder here; it is made if need be.
    """
    from flows import copy_commands

    copy_commands.pull(url, cache, digest)


@app.command
def export(cache: Path, folder: Path, /, *, digest: Digest = None, overwrite: bool = False) -> None:
    """Write the files that the kind's original loader reads. Example: `batchmill export caches/visdial data/visdial`

    Args:
        cache: The cache's folder.
        folder: Where to write them; it is made if need be.
        overwrite: Replace files of the same names.
    """
    from flows import cache_commands

    cache_commands.export(local_path(cache, "the cache"), local_path(folder, "the folder"), digest, overwrite)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit. A command returns False if it has reported a failure itself."""
    signal.signal(signal.SIGTERM, _unwind)
    try:
        succeeded = app(arguments) is not False
    except BrokenPipeError:  # as after `| head`
        os._exit(SIGNAL_STATUS + signal.SIGPIPE)
    except (BatchmillError, OSError) as error:
        sys.exit(printable(f"error: {cause_of(error)}"))
    sys.exit(0 if succeeded else 1)


def _unwind(number: int, _frame: FrameType | None) -> NoReturn:
    """Turn a signal into an exception, so that workers and the server are stopped on the way out."""
    raise SystemExit(SIGNAL_STATUS + number)
