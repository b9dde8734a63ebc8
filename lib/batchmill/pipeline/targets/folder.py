"""Publishing on a disk. The caller holds the cache's lock."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from batchmill.cache import manifest as layout
from batchmill.cache.checks import find_damage, marked_damaged
from batchmill.cache.manifest import Manifest, readable_manifest
from batchmill.pipeline.store import Blob
from batchmill.pipeline.targets.versions import explaining_damage, next_version, refuse_other_things, substance
from batchmill.storage.files import fault_of, replacing, seal, sync_folder, write_atomically
from batchmill.storage.transfers import Place, at_once, copy_checked


class FolderTarget:
    def __init__(self, folder: Path) -> None:
        """Refuses a folder that holds other things, such as the inputs, or a cache of a later batchmill."""
        self._folder = folder
        self.brought: list[Blob] = []
        if not self.current() and not layout.version_files(folder) and folder.exists():
            refuse_other_things(folder, (entry.name for entry in folder.glob("*")), folder.is_dir())

    def current(self) -> Manifest | None:
        return readable_manifest(self._folder / layout.CURRENT)

    def marked(self) -> set[str]:
        return marked_damaged(self._folder)

    def publish(self, manifest: Manifest, blobs: Mapping[str, Blob], is_from_store: bool = True) -> Manifest:
        """`blobs` are by each path that the manifest names. Gives the manifest that is current afterwards."""
        self._bring_files({self._folder / path: blob for path, blob in blobs.items()}, is_from_store)
        current = self._make_current(manifest)
        self._copy_vocab(manifest, blobs)
        return current

    def _bring_files(self, blobs: Mapping[Path, Blob], is_from_store: bool) -> None:
        """Each file that is missing or damaged is linked if it is in a store on a disk, and otherwise copied."""

        def copy(path: Path) -> None:
            with explaining_damage(blobs[path], is_from_store):
                copy_checked(blobs[path].path, path, blobs[path].size, blobs[path].digest)

        marked = self.marked()
        # The store writes a file again when it finds it damaged, and the cache may still hold the old one.
        rewritten = {blob.digest for path, blob in blobs.items() if _is_older(path, than=blob.path)}
        damage = find_damage(((path, blob.size, blob.digest) for path, blob in blobs.items()), marked | rewritten)
        to_copy = []
        for path in damage:
            source = blobs[path].path
            if is_from_store and isinstance(source, Path):
                _link(source, path)
            else:
                to_copy.append(path)
        at_once(copy, to_copy)
        self.brought = [blobs[path] for path in damage]
        for directory in {path.parent for path in damage}:
            sync_folder(directory)
        for digest in marked & {blob.digest for blob in blobs.values()}:
            (self._folder / layout.DAMAGED / digest).unlink(missing_ok=True)

    def _make_current(self, manifest: Manifest) -> Manifest:
        """Add a version, unless nothing has changed."""
        versions = layout.version_files(self._folder)  # the newest first
        current = self.current()
        current_file = _file_of(current, versions) if current else None
        if current and current_file and current_file == versions[0] and substance(current) == substance(manifest):
            return current  # its lineage names the run that did the work

        if versions:
            # `clean` counts a version's days from this write. Touching the file would need its owner's rights.
            outgoing = current_file or versions[0]
            write_atomically(outgoing, outgoing.read_bytes())
        data = seal(manifest.model_dump(mode="json"))
        write_atomically(self._folder / next_version(manifest, versions), data)
        sync_folder(self._folder / layout.VERSIONS)
        write_atomically(self._folder / layout.CURRENT, data)
        sync_folder(self._folder)
        return manifest

    def _copy_vocab(self, manifest: Manifest, blobs: Mapping[str, Blob]) -> None:
        """The current vocabularies also stand under a fixed name, for people and other recipes."""
        copy, vocab = self._folder / layout.VOCAB_FILE, manifest.files.get(layout.VOCAB_FILE)
        if vocab is None:
            copy.unlink(missing_ok=True)
        elif fault_of(copy, vocab.size, vocab.digest):
            with explaining_damage(blobs[vocab.path], is_from_store=False):
                copy_checked(blobs[vocab.path].path, copy, vocab.size, vocab.digest)


def _is_older(file: Path, than: Place) -> bool:
    return isinstance(than, Path) and file.exists() and than.exists() and file.stat().st_mtime < than.stat().st_mtime


def _link(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        try:
            temporary.hardlink_to(source)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(source, temporary)


def _file_of(manifest: Manifest, versions: Sequence[Path]) -> Path | None:
    return next((file for file in versions if readable_manifest(file) == manifest), None)
