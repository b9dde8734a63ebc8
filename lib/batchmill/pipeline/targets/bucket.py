"""Publishing in a bucket, which has no locks. The manifest goes last, and only if nobody else's came meanwhile."""

from collections.abc import Mapping
from itertools import accumulate

from batchmill.cache import checks
from batchmill.cache import manifest as layout
from batchmill.cache.manifest import Manifest
from batchmill.errors import log
from batchmill.pipeline.store import Blob
from batchmill.pipeline.targets.bucket_cache import BucketCache, readable
from batchmill.pipeline.targets.versions import explaining_damage, next_version, refuse_other_things, substance
from batchmill.storage.files import seal
from batchmill.storage.remote import Conflict, Remote
from batchmill.storage.transfers import Damaged, at_once, copy_checked, remote_fault


class BucketTarget:
    """Make it before the work starts: a version that someone else publishes after that is never replaced."""

    def __init__(self, folder: Remote) -> None:
        self._folder = folder
        self._at_start = BucketCache(folder)
        self._current = self._at_start.current()
        self.brought: list[Blob] = []
        if not self._current and not self._at_start.versions():
            refuse_other_things(folder, (name.partition("/")[0] for name in self._at_start.objects))

    def current(self) -> Manifest | None:
        return self._current

    def marked(self) -> set[str]:
        return self._at_start.marked()

    def publish(self, manifest: Manifest, blobs: Mapping[str, Blob], is_from_store: bool = True) -> Manifest:
        """`blobs` are by each path that the manifest names. Gives the manifest that is current afterwards."""
        now = BucketCache(self._folder)
        if _version_in(now) != _version_in(self._at_start):
            return self._give_way(manifest, now.current())
        marked = now.marked() & {blob.digest for blob in blobs.values()}
        self._bring_files(now, blobs, marked, is_from_store)
        at_once(Remote.remove, [self._folder / layout.DAMAGED / digest for digest in marked & self.marked()])
        current = self._current
        if current is None or substance(current) != substance(manifest) or not now.versions():
            current = self._add_version(manifest, now)
            self._bring_files(BucketCache(self._folder), blobs, set(), is_from_store)  # `clean` may have taken some
        self._copy_vocab(manifest, now)
        return current

    def _bring_files(self, now: BucketCache, blobs: Mapping[str, Blob], marked: set[str], is_from_store: bool) -> None:
        """From a store in a bucket, the smallest are hashed as on a disk, and the provider copies the others itself."""
        lacking = [path for path, blob in blobs.items() if blob.digest in marked or not now.has(path, blob.size)]
        lacking.sort(key=lambda path: blobs[path].size)
        totals = accumulate(blobs[path].size for path in lacking)
        large = {path for path, total in zip(lacking, totals, strict=True) if total > checks.QUICK_CHECK_BYTES}

        def bring(path: str) -> None:
            blob, target = blobs[path], self._folder / path
            source = blob.path
            is_trusted = is_from_store and path in large and blob.digest not in marked
            with explaining_damage(blob, is_from_store):
                if is_trusted and isinstance(source, Remote) and source.scheme == target.scheme:
                    _copy_within(source, target)
                else:
                    copy_checked(source, target, blob.size, blob.digest)

        at_once(bring, lacking)
        self.brought += [blobs[path] for path in lacking]

    def _add_version(self, manifest: Manifest, now: BucketCache) -> Manifest:
        versions = now.versions()
        self._date_outgoing(versions)
        data = seal(manifest.model_dump(mode="json"))
        version = self._folder / next_version(manifest, versions)
        version.write(data)
        try:
            (self._folder / layout.CURRENT).write_if(data, _version_in(self._at_start))
        except Conflict:
            winner = readable(self._folder / layout.CURRENT)
            if winner and winner.digest == manifest.digest:  # the winner's version may have this very name
                version.write(seal(winner.model_dump(mode="json")))
            else:
                version.remove()
            return self._give_way(manifest, winner)
        return manifest

    def _date_outgoing(self, versions: list[Remote]) -> None:
        """`clean` counts a version's days from this write."""
        if not self._current:
            return
        data = seal(self._current.model_dump(mode="json"))
        for version in versions:
            if layout.version_digest(version) == self._current.digest and readable(version) == self._current:
                version.write(data)
                return

    def _give_way(self, manifest: Manifest, winner: Manifest | None) -> Manifest:
        if winner and substance(winner) == substance(manifest):
            log.warning("%s: another build has published the same version meanwhile, and that one stays", self._folder)
            return winner
        other = f"version {winner.digest}" if winner else "a version"
        raise Conflict(
            f"another build or push has published {other} of {self._folder} meanwhile, so this one has published "
            "nothing. Run it again to replace that version; its finished work is kept."
        )

    def _copy_vocab(self, manifest: Manifest, now: BucketCache) -> None:
        copy, vocab = self._folder / layout.VOCAB_FILE, manifest.files.get(layout.VOCAB_FILE)
        if vocab is None:
            if layout.VOCAB_FILE in now.objects:
                copy.remove()
        elif not now.has(layout.VOCAB_FILE, vocab.size) or remote_fault(copy, vocab.size, vocab.digest):
            copy.copy_from(self._folder / vocab.path)


def _version_in(cache: BucketCache) -> str | None:
    """The provider's own name for the manifest's state, such as its ETag."""
    status = cache.objects.get(layout.CURRENT)
    return status.version if status else None


def _copy_within(source: Remote, target: Remote) -> None:
    try:
        target.copy_from(source)
    except FileNotFoundError:
        raise Damaged("is missing") from None
