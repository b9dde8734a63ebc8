"""From finished shards to a new version of the cache. Until the last step, readers see the version before."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Lineage, Located, Manifest, Split, Stored
from batchmill.pipeline.listings import listings_of, part_path
from batchmill.pipeline.rejects import cleaning_note, reject_note
from batchmill.pipeline.stage import CacheSpec, Cleaned, LocatedBlob, SplitSpec
from batchmill.pipeline.store import Blob
from batchmill.pipeline.targets.bucket import BucketTarget
from batchmill.pipeline.targets.folder import FolderTarget
from batchmill.recipe import Recipe
from batchmill.storage.files import digest_json
from batchmill.storage.transfers import Place


class Described(NamedTuple):
    manifest: Manifest
    blobs: dict[str, Blob]  # by each path that the manifest names


def publish(folder: Path, recipe: Recipe, spec: CacheSpec, lineage: Lineage) -> Manifest:
    return FolderTarget(folder).publish(*describe(recipe, spec, lineage))


def target_at(cache: Place) -> FolderTarget | BucketTarget:
    return FolderTarget(cache) if isinstance(cache, Path) else BucketTarget(cache)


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
