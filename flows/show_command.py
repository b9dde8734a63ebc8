"""`batchmill show`: a cache's description, or one of its samples."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import filesize

from batchmill.api.opening import looking_at
from batchmill.cache.manifest import Manifest, version_digest, version_files
from batchmill.cache.origins import Origin, in_words
from batchmill.cache.remote_versions import remote_version_files
from batchmill.errors import InputError, printable
from batchmill.kind import KindContents
from batchmill.kind.shown import Shown
from batchmill.report.samples import as_text, show_sample
from flows.console import print_as_json, print_table

INFO_CHARS = 200  # of each value
DIGEST_CHARS = 12  # of an input's digest
NUMBER_COLUMNS = ("samples", "rejects", "bytes", "shards", "seconds")


def show(
    path: Path | str,
    digest: str | None,
    sample: int | None,
    split: str | None,
    augment: bool,
    as_json: bool,
    length: int | None = None,
    separate_documents: bool = False,
) -> None:
    if sample is None and (split or augment):
        raise InputError("--split and --augment go with --sample, such as --sample 0")
    if sample is None and (length is not None or separate_documents):
        raise InputError("--length and --separate-documents go with --sample, such as --sample 0")
    with looking_at(path, digest) as contents:
        if sample is not None:
            split = split or _first_split(contents.manifest)
            origins = contents.trace(split, sample, length)
            shown = show_sample(contents, split, sample, augment, length, separate_documents)
            _print_sample(split, sample, shown, origins, as_json)
        elif as_json:
            print_as_json(_description(contents))
        else:
            _print_description(contents)


def _print_sample(split: str, position: int, shown: Shown, origins: Sequence[Origin], as_json: bool) -> None:
    fields = {title: as_text(value) for title, value in shown.items()}
    if as_json:
        print_as_json({"split": split, "position": position, "fields": fields, "origins": origins})
    else:
        places = [("from", in_words(origin)) for origin in origins]
        _print_labelled([*fields.items(), *places])


def _description(contents: KindContents) -> dict[str, Any]:
    manifest = contents.manifest
    return manifest.model_dump(include={"name", "kind", "digest", "info", "notes", "recipe"}) | {
        "path": str(contents.place if contents.remote_files else contents.folder.absolute()),
        "bytes": manifest.size,
        "other_versions": _other_versions(contents),
        "splits": {
            name: {"samples": contents.samples(name), "rejects": split.rejected, "batch_keys": split.batch_keys}
            for name, split in manifest.splits.items()
        },
        "lineage": manifest.lineage.model_dump(exclude={"stages": {"__all__": {"shard_keys"}}}),
    }


def _print_description(contents: KindContents) -> None:
    manifest = contents.manifest
    lineage = manifest.lineage
    _print_labelled(
        [
            ("name", manifest.name),
            ("kind", manifest.kind),
            ("digest", manifest.digest),
            ("size", filesize.decimal(manifest.size)),
            ("built", lineage.when_and_how),
            ("libraries", ", ".join(f"{name} {version}" for name, version in lineage.libraries.items())),
            ("other versions", ", ".join(_other_versions(contents)) or "none"),
        ]
    )
    first_split = _first_split(manifest)
    splits = [(name, contents.samples(name), split.rejected) for name, split in manifest.splits.items()]
    info = [(key, json.dumps(value, ensure_ascii=False)[:INFO_CHARS]) for key, value in manifest.info.items()]
    inputs = [(file.path, file.size, file.digest[:DIGEST_CHARS]) for file in lineage.inputs]
    stages = [(stage.name, len(stage.shard_keys), f"{stage.seconds:.2f}") for stage in lineage.stages]
    _print_section(["split", "samples", "rejects"], splits)
    _print_section(["info", "value"], info)
    _print_section([f"batch key of {first_split}", "type"], list(manifest.splits[first_split].batch_keys.items()))
    _print_section(["input", "bytes", "digest"], inputs)
    _print_section(["from the Hub", "commit"], list(lineage.hub_commits.items()))
    _print_section(["stage", "shards", "seconds"], stages)
    _print_section(["note"], [[note] for note in manifest.notes])


def _first_split(manifest: Manifest) -> str:
    return next(iter(manifest.splits))


def _other_versions(contents: KindContents) -> list[str]:
    return [digest for digest in dict.fromkeys(_digests(contents)) if digest != contents.manifest.digest]


def _digests(contents: KindContents) -> list[str]:
    if not contents.remote_files:
        return list(map(version_digest, version_files(contents.folder)))
    try:
        return list(map(version_digest, remote_version_files(contents.remote_files.remote)))
    except (InputError, FileNotFoundError):  # reading needs no right to list
        return []


def _print_section(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print()
        print_table(headings, rows, numbers=NUMBER_COLUMNS)


def _print_labelled(lines: Sequence[tuple[str, str]]) -> None:
    """Each label with a colon, and the values in one column."""
    width = max(len(label) for label, _ in lines) + len(": ")
    for label, value in lines:
        print(printable(f"{label}:".ljust(width) + value))
