"""`batchmill show`, `trace`, `verify` and `export`."""

import json
import os
from pathlib import Path

from rich import filesize

import batchmill
from batchmill.cache import checks
from batchmill.cache.export import write_export
from batchmill.cache.manifest import InputRecord, Lineage, find_manifest, version_digest, version_files
from flows.console import print_as_json, print_table, printable


def show(path: Path, digest: str | None) -> None:
    manifest = find_manifest(path, digest)
    checks.check(path, manifest)
    lineage = manifest.lineage
    others = dict.fromkeys(other for other in map(version_digest, version_files(path)) if other != manifest.digest)
    facts = {
        "name": manifest.name,
        "kind": manifest.kind,
        "digest": manifest.digest,
        "size": filesize.decimal(sum(file.size for file in manifest.stored())),
        "built": _built(lineage),
        "libraries": ", ".join(f"{name} {version}" for name, version in lineage.libraries.items()),
        "other versions": ", ".join(others) or "none",
    }
    for name, value in facts.items():
        print(printable(f"{name + ':':16}{value}"))
    splits, first = manifest.splits.items(), next(iter(manifest.splits))
    sections = {
        ("split", "samples", "rejects"): [(n, s.samples, sum(r.part.rows for r in s.rejects)) for n, s in splits],
        ("info", "value"): [
            (key, f"{json.dumps(value, ensure_ascii=False):.200}") for key, value in manifest.info.items()
        ],
        (f"batch key of {first}", "type"): list(manifest.splits[first].batch_keys.items()),
        ("input", "bytes", "digest"): [(file.path, file.size, file.digest[:12]) for file in lineage.inputs],
        ("stage", "shards", "seconds"): [(s.name, len(s.shard_keys), f"{s.seconds:.2f}") for s in lineage.stages],
        ("note",): [(note,) for note in manifest.notes],
    }
    for headings, rows in sections.items():
        if rows:
            print()
            print_table(headings, rows, numbers=("samples", "rejects", "bytes", "shards", "seconds"))  # type: ignore[arg-type]


def trace(path: Path, split: str, position: int, digest: str | None, as_json: bool) -> None:
    cache = batchmill.open(path, digest=digest)
    origins, lineage = cache.trace(split, position), find_manifest(path, cache.digest).lineage
    files = {origin["file"] for origin in origins}
    changed = [file.path for file in lineage.inputs if file.path in files and _has_changed(file)]
    if as_json:
        built = lineage.model_dump(include={"built_at", "prefect_run"})
        print_as_json({"origins": origins, "changed_since": changed, "digest": cache.digest} | built)
        return
    for origin in origins:
        places = [f"{unit} {number}" for unit, number in origin.items() if unit != "file"]
        warning = " (the file has changed since)" * (origin["file"] in changed)
        print(printable(", ".join([origin["file"], *places]) + warning))
    print(printable(f"version {cache.digest}, built {_built(lineage)}"))


def _has_changed(file: InputRecord) -> bool:
    """A large file is judged by its size alone."""
    path = Path(file.path)
    return os.access(path, os.R_OK) and bool(checks.find_damage([(path, file.size, file.digest)]))


def _built(lineage: Lineage) -> str:
    return f"{lineage.built_at}, " + (f"by Prefect run {lineage.prefect_run}" if lineage.prefect_run else "in process")


def verify(path: Path, as_json: bool) -> bool:
    if not as_json:
        print(printable(f"{path} is sound: {filesize.decimal(checks.verify(path))} checked"))
        return True
    size, faults = checks.audit(path)
    print_as_json({"path": str(path.absolute()), "sound": not faults, "bytes": size, "faults": faults})
    return not faults


def export(path: Path, folder: Path, digest: str | None, overwrite: bool) -> None:
    for file in write_export(path, folder, digest, overwrite):
        print(printable(f"Wrote {file}"))
