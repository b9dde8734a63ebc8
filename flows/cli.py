"""The `batchmill` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, Parameter

from batchmill.errors import BatchmillError, InputError

app = App(
    name="batchmill",
    help="Build tensor caches from recipes, and inspect them.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
Digest = Annotated[str | None, Parameter(help="The version to look at; by default the current one.")]


@app.command
def build(
    *recipes: str,
    out: str = "caches",
    store: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    in_process: bool = False,
    json: bool = False,
) -> None:
    """Build caches, reusing all that is unchanged. Example: `batchmill build csqa.toml --workers 4`

    Args:
        recipes: Recipe files, or folders of them. With none, the bundled examples.
        out: The folder that holds the caches.
        store: The folder that holds the results of shards; by default `.store` in `--out`.
        workers: The number of local Dask workers; by default one for each core, up to 8.
        scheduler: The address of a Dask scheduler to use in place of local workers.
        device: Where the batch step runs: auto, cpu, cuda or cuda:N.
        in_process: Run the same stages here, without Prefect or Dask.
        json: Print the result as JSON in place of the table.
    """
    from batchmill.pipeline.build import Destination
    from flows.build_command import run_build

    if not run_build(list(recipes), Destination.of(out, store), workers, scheduler, device, in_process, json):
        sys.exit(1)


@app.command
def init(kind: str, folder: Path | None = None, /) -> None:
    """Copy a kind's example and its commented recipe, to start from. Example: `batchmill init graph_qa my-data`

    Args:
        kind: The kind of dataset.
        folder: A new or empty folder; by default one named for the kind.
    """
    from batchmill.registry import find_kind

    example, folder = find_kind(kind).example, folder or Path(kind)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already holds something. Name a new folder: batchmill init {kind} FOLDER")
    # File by file: an installed example may be read-only, and the copy should not be.
    for file in (path for path in example.rglob("*") if path.is_file()):
        (target := folder / file.relative_to(example)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    print(f"Wrote {folder / 'recipe.toml'} and its data. Next: batchmill build {shlex.quote(str(folder))}")


@app.command
def show(cache: Path, /, *, digest: Digest = None) -> None:
    """Describe a cache: its splits, batch keys and lineage. Example: `batchmill show caches/csqa`

    Args:
        cache: The cache's folder.
    """
    from flows import cache_commands

    cache_commands.show(cache, digest)


@app.command
def trace(cache: Path, split: str, position: int, /, *, digest: Digest = None) -> None:
    """Name the files and lines that a sample came from. Example: `batchmill trace caches/csqa train 17`

    Args:
        cache: The cache's folder.
        split: The split's name.
        position: The sample's position in the split, from 0.
    """
    from flows import cache_commands

    cache_commands.trace(cache, split, position, digest)


@app.command
def verify(cache: Path, /) -> None:
    """Hash all of a cache, and mark what is damaged for the next build. Example: `batchmill verify caches/csqa`

    Args:
        cache: The cache's folder.
    """
    from flows import cache_commands

    cache_commands.verify(cache)


@app.command
def export(cache: Path, folder: Path, /, *, digest: Digest = None, overwrite: bool = False) -> None:
    """Write the files that the kind's original loader reads. Example: `batchmill export caches/visdial data/visdial`

    Args:
        cache: The cache's folder.
        folder: Where to write them; it is made if need be.
        overwrite: Replace files of the same names.
    """
    from flows import cache_commands

    cache_commands.export(cache, folder, digest, overwrite)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        app(arguments)
    except (BatchmillError, OSError) as error:
        from flows.console import printable

        sys.exit(printable(f"error: {error}"))
    sys.exit(0)
