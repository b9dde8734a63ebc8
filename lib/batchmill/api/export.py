"""Writing a kind's export: all of its files, or none."""

import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from batchmill.api.opening import open_version
from batchmill.cache.checks import check
from batchmill.errors import InputError, bullets
from batchmill.storage.files import replacing


def write_export(cache: Path, folder: Path, digest: str | None, overwrite: bool) -> list[Path]:
    contents = open_version(cache, digest)
    exported = contents.kind.export(contents)
    check(cache, contents.manifest, everything=True)  # an export has no digests to show damage later
    sources = {
        folder / name: source for name, source in exported.items() if not _is_linked_already(folder / name, source)
    }
    _check_targets(sources, overwrite)
    with ExitStack() as renames:  # the files get their names only once all of them are written
        for path, source in sources.items():
            if isinstance(source, Path):
                link = renames.enter_context(replacing(path, durable=False))
                link.symlink_to(source)
            else:
                temporary = renames.enter_context(replacing(path))
                source(temporary)
    return list(sources)


def _is_linked_already(path: Path, source: Callable[[Path], None] | Path) -> bool:
    """A source is a function that writes the file, or else the folder that a link should lead to."""
    return isinstance(source, Path) and os.path.realpath(path) == os.path.realpath(source)


def _check_targets(paths: Collection[Path], overwrite: bool) -> None:
    if folders := [str(path) for path in paths if path.is_dir() and not path.is_symlink()]:
        raise InputError(f"the export never replaces a folder. Export elsewhere, or move:{bullets(folders)}")
    if not overwrite and (present := [str(path) for path in paths if os.path.lexists(path)]):
        raise InputError(f"the export would replace files. Export elsewhere, or pass `--overwrite`:{bullets(present)}")
