"""From finished shards to a new version of the cache. Until the last step, readers see the version before."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from batchmill.cache import manifest as layout
from batchmill.cache.checks import find_damage, marked_damaged
from batchmill.cache.manifest import Lineage, Located, Manifest, Split, Stored, readable_manifest
from batchmill.errors import InputError
from batchmill.pipeline.listings import listings_of, part_path
from batchmill.pipeline.rejects import cleaning_note, reject_note
from batchmill.pipeline.stage import CacheSpec, Cleaned, LocatedBlob, SplitSpec
from batchmill.pipeline.store import Blob
from batchmill.recipe import Recipe
from batchmill.storage.files import digest_json, fault_of, replacing, seal, sync_folder, write_atomically

_FIRST_WRITTEN = {layout.PARTS, layout.FILES, layout.VERSIONS}  # all that an interrupted first build leaves


class Described(NamedTuple):
    manifest: Manifest
    blobs: dict[str, Blob]  # by each path that the manifest names


def check_target(folder: Path) -> None:
    """Refuse a folder that holds other things, such as the inputs, or a cache of a later batchmill."""
    if readable_manifest(folder / layout.CURRENT) or layout.version_files(folder) or not folder.exists():
        return
    if not folder.is_dir() or {entry.name for entry in folder.glob("[!.]*")} - _FIRST_WRITTEN:
        raise InputError(f"{folder} exists and is not a cache. Choose another output folder, or another `name`.")


def publish(folder: Path, recipe: Recipe, spec: CacheSpec, lineage: Lineage) -> Manifest:
    manifest, blobs = describe(recipe, spec, lineage)
    _bring_files(folder, {folder / path: blob for path, blob in blobs.items()})
    current = _make_current(folder, manifest)
    _copy_vocab(folder / layout.VOCAB_FILE, spec.files.get(layout.VOCAB_FILE))
    return current


def describe(recipe: Recipe, spec: CacheSpec, lineage: Lineage) -> Described:
    """The manifest that `publish` would write. Nothing is written."""
    placed = _PlacedBlobs()
    manifest = Manifest(
        format_version=layout.FORMAT_VERSION,
        name=recipe.name,
        kind=recipe.kind,
        digest=_digest(recipe.kind, spec),
        recipe=recipe.model_dump(mode="json", by_alias=True),
        info={**spec.info, **spec.augment_info},
        splits={name: placed.split(split, spec.cleaned.get(name)) for name, split in spec.splits.items()},
        tables={name: placed.parts(blobs) for name, blobs in spec.tables.items()},
        files=placed.files(spec.files),
        frozen=[placed.parts(epoch) for epoch in spec.frozen],
        notes=_notes(spec),
        lineage=lineage,
    )
    return Described(manifest, placed.by_path)


class _PlacedBlobs:
    """Gives each blob its path in the cache and its entry in the manifest, and remembers which blob goes where."""

    def __init__(self) -> None:
        self.by_path: dict[str, Blob] = {}

    def split(self, split: SplitSpec, cleaned: Cleaned | None) -> Split:
        return Split(
            samples=split.samples,
            batch_keys=dict(split.batch_keys),
            origins=self._located(split.origins),
            rejects=self._located(split.rejects),
            cut=split.cut,
            counts=list(cleaned.counts) if cleaned else [],
            dropped=self._located(cleaned.dropped) if cleaned else [],
        )

    def parts(self, blobs: Sequence[Blob]) -> list[Stored]:
        return [self._part(blob) for blob in blobs]

    def files(self, blobs: Mapping[str, Blob]) -> dict[str, Stored]:
        """Tokenizers find files by name, so files keep their names, in a folder named by the digest of them all."""
        digest = digest_json({name: blob.digest for name, blob in blobs.items()})
        return {name: self._place(blob, f"{layout.FILES}/{digest}/{name}") for name, blob in blobs.items()}

    def _located(self, parts: Sequence[LocatedBlob]) -> list[Located]:
        filled = [part for part in parts if part.blob.rows]
        for part in filled:
            self.parts(list(listings_of(part.sources).values()))
        return [Located(part=self._part(part.blob), sources=list(part.sources)) for part in filled]

    def _part(self, blob: Blob) -> Stored:
        return self._place(blob, part_path(blob))

    def _place(self, blob: Blob, path: str) -> Stored:
        self.by_path[path] = blob
        return Stored(path=path, digest=blob.digest, size=blob.size, rows=blob.rows)


def _digest(kind: str, spec: CacheSpec) -> str:
    samples = {name: split.samples for name, split in spec.splits.items()}
    tables = {}
    for name, parts in spec.tables.items():
        tables[name] = [blob.digest for blob in parts]
    return digest_json([kind, dict(spec.info), samples, tables])


def _notes(spec: CacheSpec) -> list[str]:
    notes = list(spec.notes)
    notes += [cleaning_note(name, cleaned.counts) for name, cleaned in spec.cleaned.items()]
    for name, split in spec.splits.items():
        if note := reject_note(name, split.rejects):
            notes.append(note)
    return notes


def _bring_files(folder: Path, blobs: Mapping[Path, Blob]) -> None:
    """Link each file that is missing or damaged."""
    marked = marked_damaged(folder)
    # The store writes a file again when it finds it damaged, and the cache may still hold the old one.
    rewritten = {blob.digest for path, blob in blobs.items() if _is_older(path, than=blob.path)}
    damage = find_damage(((path, blob.size, blob.digest) for path, blob in blobs.items()), marked | rewritten)
    for path in damage:
        _link(blobs[path], path)
    for directory in {path.parent for path in damage}:
        sync_folder(directory)
    for digest in marked & {blob.digest for blob in blobs.values()}:
        (folder / layout.DAMAGED / digest).unlink(missing_ok=True)


def _is_older(file: Path, than: Path) -> bool:
    return file.exists() and file.stat().st_mtime < than.stat().st_mtime


def _link(blob: Blob, target: Path) -> None:
    with replacing(target) as temporary:
        try:
            temporary.hardlink_to(blob.path)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(blob.path, temporary)


def _make_current(folder: Path, manifest: Manifest) -> Manifest:
    """Add a version, unless nothing has changed. Gives the manifest that is current afterwards."""
    versions = layout.version_files(folder)  # the newest first
    current = readable_manifest(folder / layout.CURRENT)
    current_file = _file_of(current, versions) if current else None
    if current and current_file and current_file == versions[0] and _substance(current) == _substance(manifest):
        return current  # its lineage names the run that did the work

    number = 1
    if versions:
        # `clean` counts a version's days from this write. Touching the file would need its owner's rights.
        outgoing = current_file or versions[0]
        write_atomically(outgoing, outgoing.read_bytes())
        number = int(versions[0].name.partition("-")[0]) + 1
    _add_version(folder, manifest, number)
    return manifest


def _file_of(manifest: Manifest, versions: Sequence[Path]) -> Path | None:
    return next((file for file in versions if readable_manifest(file) == manifest), None)


def _substance(manifest: Manifest) -> object:
    """What makes a version a new one. Shard keys count: `plan` compares with them, and `clean` keeps their results."""
    keys = [stage.shard_keys for stage in manifest.lineage.stages]
    split_order = list(manifest.splits)
    return manifest.model_dump(mode="json", exclude={"lineage"}), split_order, manifest.lineage.inputs, keys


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
