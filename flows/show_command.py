"""`batchmill show`: a cache's description, or one of its samples."""

import json
from pathlib import Path
from typing import Any

from rich import filesize

from batchmill.api.opening import open_version
from batchmill.cache.manifest import version_digest, version_files
from batchmill.cache.origins import in_words
from batchmill.errors import InputError, printable
from batchmill.kind import KindContents
from batchmill.report.samples import as_text, show_sample
from flows.console import print_as_json, print_table


def show(path: Path, digest: str | None, sample: int | None, split: str | None, augment: bool, as_json: bool) -> None:
    if sample is None and (split or augment):
        raise InputError("--split and --augment go with --sample, such as --sample 0")
    contents = open_version(path, digest)
    if sample is not None:
        _show_sample(contents, split or next(iter(contents.manifest.splits)), sample, augment, as_json)
    elif as_json:
        print_as_json(_description(contents))
    else:
        _print_description(contents)


def _show_sample(contents: KindContents, split: str, position: int, augment: bool, as_json: bool) -> None:
    origins = contents.trace(split, position)
    fields = {title: as_text(value) for title, value in show_sample(contents, split, position, augment).items()}
    if as_json:
        print_as_json({"split": split, "position": position, "fields": fields, "origins": origins})
    else:
        _print_facts([*fields.items(), *(("from", in_words(origin)) for origin in origins)])


def _description(contents: KindContents) -> dict[str, Any]:
    manifest = contents.manifest
    versions = dict.fromkeys(map(version_digest, version_files(contents.folder)))
    return manifest.model_dump(include={"name", "kind", "digest", "info", "notes", "recipe"}) | {
        "path": str(contents.folder.absolute()),
        "bytes": manifest.size,
        "other_versions": [digest for digest in versions if digest != manifest.digest],
        "splits": {
            name: {"samples": split.samples, "rejects": split.rejected, "batch_keys": split.batch_keys}
            for name, split in manifest.splits.items()
        },
        "lineage": manifest.lineage.model_dump(exclude={"stages": {"__all__": {"shard_keys"}}}),
    }


def _print_description(contents: KindContents) -> None:
    manifest, lineage = contents.manifest, contents.manifest.lineage
    facts = {
        "name": manifest.name,
        "kind": manifest.kind,
        "digest": manifest.digest,
        "size": filesize.decimal(manifest.size),
        "built": lineage.when_and_how,
        "libraries": ", ".join(f"{name} {version}" for name, version in lineage.libraries.items()),
        "other versions": ", ".join(_description(contents)["other_versions"]) or "none",
    }
    _print_facts(list(facts.items()))
    first = next(iter(manifest.splits))
    sections: dict[tuple[str, ...], list[Any]] = {
        ("split", "samples", "rejects"): [(name, s.samples, s.rejected) for name, s in manifest.splits.items()],
        ("info", "value"): [(key, f"{json.dumps(v, ensure_ascii=False):.200}") for key, v in manifest.info.items()],
        (f"batch key of {first}", "type"): list(manifest.splits[first].batch_keys.items()),
        ("input", "bytes", "digest"): [(file.path, file.size, file.digest[:12]) for file in lineage.inputs],
        ("from the Hub", "commit"): list(lineage.hub_commits.items()),
        ("stage", "shards", "seconds"): [(s.name, len(s.shard_keys), f"{s.seconds:.2f}") for s in lineage.stages],
        ("note",): [(note,) for note in manifest.notes],
    }
    for headings, rows in sections.items():
        if rows:
            print()
            print_table(headings, rows, numbers=("samples", "rejects", "bytes", "shards", "seconds"))


def _print_facts(facts: list[tuple[str, str]]) -> None:
    width = max(len(name) for name, _ in facts) + 2
    for name, value in facts:
        print(printable(f"{name + ':':{width}}{value}"))
