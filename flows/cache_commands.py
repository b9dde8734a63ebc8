"""`batchmill trace`, `verify`, `report` and `export`."""

import os
from pathlib import Path

from rich import filesize

from batchmill.api.export import write_export
from batchmill.api.opening import looking_at
from batchmill.cache import checks
from batchmill.cache.manifest import InputRecord
from batchmill.cache.origins import in_words
from batchmill.errors import InputError, printable
from batchmill.pipeline import verifying
from batchmill.storage.files import write_atomically
from batchmill.storage.remote import Remote
from flows.console import print_as_json

REPORT_MARK = b": batchmill report</title>"  # how an earlier report is known, which may be replaced
HEAD_BYTES = 4096  # the mark lies within these


def trace(path: Path | str, split: str, position: int, digest: str | None, as_json: bool) -> None:
    with looking_at(path, digest) as contents:
        manifest = contents.manifest
        origins = contents.trace(split, position)
    files = {origin["file"] for origin in origins}
    changed = [file.path for file in manifest.lineage.inputs if file.path in files and _has_changed(file)]
    if as_json:
        built = manifest.lineage.model_dump(include={"built_at", "prefect_run"})
        print_as_json({"origins": origins, "changed_since": changed, "digest": manifest.digest} | built)
        return
    for origin in origins:
        remark = " (the file has changed since)" if origin["file"] in changed else ""
        print(printable(in_words(origin) + remark))
    print(printable(f"version {manifest.digest}, built {manifest.lineage.when_and_how}"))


def _has_changed(file: InputRecord) -> bool:
    """A large file is judged by its size alone."""
    path = Path(file.path)
    return os.access(path, os.R_OK) and bool(checks.find_damage([(path, file.size, file.digest)]))


def verify(path: Path | Remote, as_json: bool) -> bool:
    """Gives whether the cache is sound. Without `as_json`, damage raises an error instead."""
    if not as_json:
        size = verifying.verify(path)
        print(printable(f"{path} is sound: {filesize.decimal(size)} checked"))
        return True
    size, faults = verifying.audit(path)
    place = path.absolute() if isinstance(path, Path) else path
    print_as_json({"path": str(place), "sound": not faults, "bytes": size, "faults": faults})
    return not faults


def report(path: Path | str, page: Path | None, digest: str | None) -> None:
    from batchmill.report.page import render

    with looking_at(path, digest) as contents:
        page = page or Path(f"{contents.manifest.name}.html")
        if page.exists() and not _is_report(page):
            raise InputError(
                f"{page} exists, and is no report. Name another file: batchmill report {contents.place} PAGE"
            )
        write_atomically(page, render(contents).encode())
    print(printable(f"Wrote {page}"))


def _is_report(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return REPORT_MARK in file.read(HEAD_BYTES)


def export(path: Path, folder: Path, digest: str | None, overwrite: bool) -> None:
    for file in write_export(path, folder, digest, overwrite):
        print(printable(f"Wrote {file}"))
