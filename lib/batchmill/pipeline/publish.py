"""From finished shards to a new version of the cache. Until the last step, readers see the version before."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from batchmill.cache import manifest as layout
from batchmill.cache.checks import find_damage, marked_damaged
from batchmill.cache.manifest import Lineage, Located, Manifest, Split, Stored, readable_manifest
from batchmill.errors import InputError
from batchmill.pipeline.rejects import reject_note
from batchmill.pipeline.stage import CacheSpec, LocatedBlob
from batchmill.pipeline.store import Blob
from batchmill.recipe import Recipe
from batchmill.storage.files import digest_json, fault_of, replacing, seal, sync_folder, write_atomically

_FIRST_WRITTEN = {layout.PARTS, layout.FILES, layout.VERSIONS}  # all that an interrupted first build leaves


def check_target(folder: Path) -> None:
    """Refuse a folder that holds other things, such as the inputs, or a cache of a later batchmill."""
    if readable_manifest(folder / layout.CURRENT) or layout.version_files(folder) or not folder.exists():
        return
    if not folder.is_dir() or {entry.name for entry in folder.glob("[!.]*")} - _FIRST_WRITTEN:
        raise InputError(f"{folder} exists and is not a cache. Choose another output folder, or another `name`.")


def publish(folder: Path, recipe: Recipe, draft: CacheSpec, lineage: Lineage) -> Manifest:
    manifest, blobs = describe(recipe, draft, lineage)
    _bring_files(folder, {folder / path: blob for path, blob in blobs.items()})

    versions = layout.version_files(folder)
    current = readable_manifest(folder / layout.CURRENT)
    outgoing = next((file for file in versions if readable_manifest(file) == current), None) if current else None
    if current and outgoing and outgoing == versions[0] and _substance(current) == _substance(manifest):
        manifest = current  # its lineage names the run that did the work
    else:
        for file in [outgoing] if outgoing else versions[:1]:
            # `clean` counts a version's days from this write. Only its owner could touch it in place.
            write_atomically(file, file.read_bytes())
        _add_version(folder, manifest, int(versions[0].name.partition("-")[0]) + 1 if versions else 1)
    _copy_vocab(folder / layout.VOCAB_FILE, draft.files.get(layout.VOCAB_FILE))
    return manifest


def _add_version(folder: Path, manifest: Manifest, number: int) -> None:
    data = seal(manifest.model_dump(mode="json"))
    write_atomically(folder / layout.VERSIONS / f"{number:08}-{manifest.digest}.json", data)
    sync_folder(folder / layout.VERSIONS)
    write_atomically(folder / layout.CURRENT, data)
    sync_folder(folder)


def _copy_vocab(copy: Path, blob: Blob | None) -> None:
    """The current vocabularies also stand under a fixed name, for people and other recipes."""
    if blob is None:
        copy.unlink(missing_ok=True)
    elif fault_of(copy, blob.size, blob.digest):
        write_atomically(copy, blob.read_bytes())


def _substance(manifest: Manifest) -> object:
    """The keys count, since `plan` compares with them and `clean` keeps their results."""
    keys = [stage.shard_keys for stage in manifest.lineage.stages]
    return manifest.model_dump(mode="json", exclude={"lineage"}), list(manifest.splits), manifest.lineage.inputs, keys


def _bring_files(folder: Path, blobs: dict[Path, Blob]) -> None:
    """Link each file that is missing or damaged."""
    marked = marked_damaged(folder)
    # The store writes a file again when it finds it damaged, and the cache may still hold the old one.
    rewritten = {
        b.digest for path, b in blobs.items() if path.exists() and path.stat().st_mtime < b.path.stat().st_mtime
    }
    damage = find_damage(((path, blob.size, blob.digest) for path, blob in blobs.items()), marked | rewritten)
    for path in damage:
        _link(blobs[path], path)
    for directory in {path.parent for path in damage}:
        sync_folder(directory)
    for digest in marked & {blob.digest for blob in blobs.values()}:
        (folder / layout.DAMAGED / digest).unlink(missing_ok=True)


def _link(blob: Blob, target: Path) -> None:
    with replacing(target) as temporary:
        try:
            temporary.hardlink_to(blob.path)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(blob.path, temporary)


def describe(recipe: Recipe, draft: CacheSpec, lineage: Lineage) -> tuple[Manifest, dict[str, Blob]]:
    """The manifest, and the blob behind each of its paths."""
    blobs: dict[str, Blob] = {}

    def stored(blob: Blob, path: str | None = None) -> Stored:
        path = path or f"{layout.PARTS}/{blob.digest}.safetensors"
        blobs[path] = blob
        return Stored(path=path, digest=blob.digest, size=blob.size, rows=blob.rows)

    def located(parts: Sequence[LocatedBlob]) -> list[Located]:
        return [Located(part=stored(part.blob), sources=list(part.sources)) for part in parts if part.blob.rows]

    splits = {
        name: Split(
            samples=split.samples,
            batch_keys=dict(split.batch_keys),
            origins=located(split.origins),
            rejects=located(split.rejects),
            cut=split.cut,
        )
        for name, split in draft.splits.items()
    }
    # Files keep their names, which tokenizers go by, in a folder named for all of them.
    files_folder = f"{layout.FILES}/{digest_json({name: blob.digest for name, blob in draft.files.items()})}"
    manifest = Manifest(
        format_version=layout.FORMAT_VERSION,
        name=recipe.name,
        kind=recipe.kind,
        digest=_digest(recipe.kind, draft),
        recipe=recipe.model_dump(mode="json", by_alias=True),
        info={**draft.info, **draft.augment_info},
        splits=splits,
        tables={name: [stored(blob) for blob in parts] for name, parts in draft.tables.items()},
        files={name: stored(blob, f"{files_folder}/{name}") for name, blob in draft.files.items()},
        frozen=[[stored(blob) for blob in epoch] for epoch in draft.frozen],
        notes=[*draft.notes, *filter(None, (reject_note(name, s.rejects) for name, s in draft.splits.items()))],
        lineage=lineage,
    )
    return manifest, blobs


def _digest(kind: str, draft: CacheSpec) -> str:
    samples = {name: split.samples for name, split in draft.splits.items()}
    tables = {name: [blob.digest for blob in parts] for name, parts in draft.tables.items()}
    return digest_json([kind, dict(draft.info), samples, tables])
