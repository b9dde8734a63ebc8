"""`batchmill show`, `trace`, `verify` and `export`."""

import json
from pathlib import Path

from rich import filesize

import batchmill
from batchmill.cache import checks
from batchmill.cache.export import write_export
from batchmill.cache.manifest import find_manifest, version_digest, version_files
from batchmill.errors import CacheError, bullets
from flows.console import print_table, printable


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
        "built": f"{lineage.built_at}, "
        + (f"Prefect run {lineage.prefect_run}" if lineage.prefect_run else "in process"),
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


def trace(path: Path, split: str, position: int, digest: str | None) -> None:
    for origin in batchmill.open(path, digest=digest).trace(split, position):
        place = ", ".join(f"{unit} {number}" for unit, number in origin.items() if unit != "file")
        print(printable(f"{origin['file']}, {place}"))


def verify(path: Path) -> None:
    size, faults = checks.verify(path, find_manifest(path))
    if faults:
        raise CacheError(f"{path} is damaged:{bullets(faults)}")
    print(printable(f"{path} is sound: {filesize.decimal(size)} checked"))


def export(path: Path, folder: Path, digest: str | None, overwrite: bool) -> None:
    for file in write_export(path, folder, digest, overwrite):
        print(printable(f"Wrote {file}"))
