"""Writing a kind's export: all of its files, or none."""

import os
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
    writers = {
        folder / name: write
        for name, write in exported.items()
        if not isinstance(write, Path) or os.path.realpath(folder / name) != os.path.realpath(write)
    }
    if folders := [str(path) for path in writers if path.is_dir() and not path.is_symlink()]:
        raise InputError(f"the export never replaces a folder. Export elsewhere, or move:{bullets(folders)}")
    if not overwrite and (present := [str(path) for path in writers if os.path.lexists(path)]):
        raise InputError(f"the export would replace files. Export elsewhere, or pass `--overwrite`:{bullets(present)}")
    with ExitStack() as renames:
        for path, write in writers.items():
            if isinstance(write, Path):
                renames.enter_context(replacing(path, durable=False)).symlink_to(write)
            else:
                write(renames.enter_context(replacing(path)))
    return list(writers)
