"""The bytes of one version's files. Whatever a reader gets of them comes through `LocalFiles`."""

import mmap
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from batchmill.cache import checks
from batchmill.cache.manifest import Manifest, Stored
from batchmill.cache.read_ahead import ReadAhead
from batchmill.columns.addresses import advise, map_unread
from batchmill.columns.arrays import Array
from batchmill.columns.parts import TensorEntry, header_of
from batchmill.errors import CacheError
from batchmill.storage.files import digest_bytes
from batchmill.storage.forks import thread_lock

LARGE_ROW_BYTES = 4 * mmap.PAGESIZE
_CHECK_LOCKS = 256


class LocalFiles:
    """Opens, checks, reads ahead and releases the files in a folder. Any thread may call it.

    A version of few files is mapped from the start, so that `clean` cannot take it from under a reader. In any other,
    only the files with names, such as the tokenizer's, are. A part is then mapped for as long as its user holds it.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        sound: Collection[str] = (),
        path_of: Callable[[Stored], Path] | None = None,
    ) -> None:
        """`sound` are the paths of the files that were hashed already. `path_of` finds those not yet in the folder."""
        self._folder = folder
        self._path_of = path_of
        files = manifest.stored(frozen=False)
        self._numbers = {file.path: number for number, file in enumerate(files)}
        # A byte for each file. Forked processes share them, so a `DataLoader`'s workers do not each hash every part.
        self._is_sound = mmap.mmap(-1, len(files) + 1)
        for path in self._numbers.keys() & sound:
            self._is_sound[self._numbers[path]] = True
        kept = files if len(files) <= checks.FEW_FILES else manifest.files.values()
        self._kept = {file.path: self._map(file) for file in kept}

    def header(self, file: Stored) -> dict[str, TensorEntry]:
        """Without reading or hashing the rest of the part."""
        kept = self._kept.get(file.path)
        if kept is not None and not self.is_sound(file):
            advise(kept, mmap.MADV_RANDOM)
        try:
            return header_of(self._path(file) if kept is None else kept, file.size)
        except OSError as error:
            raise self._unreadable(file, error) from None
        except ValueError as error:
            self.check(file)
            raise checks.damage_error(self._folder, {file.path: f"is no part, as {error}"}) from None

    def open(self, file: Stored) -> Array:
        """The file's bytes, once they are known to be sound."""
        data = self._data(file)
        self._check(file, data)
        return data

    def open_unchecked(self, file: Stored) -> Array:
        """For rows here and there: the kernel reads no more than the pages that are touched."""
        data = self._data(file)
        advise(data, mmap.MADV_RANDOM)
        return data

    def will_read(self, views: Sequence[Array]) -> None:
        """Have these rows of unchecked files read together, and not page by page."""
        for view in views:
            if view.nbytes >= LARGE_ROW_BYTES:
                advise(view, mmap.MADV_WILLNEED)

    def is_sound(self, file: Stored) -> bool:
        """Whether it has been hashed since it was last released."""
        return bool(self._is_sound[self._numbers[file.path]])

    def check(self, file: Stored) -> None:
        if not self.is_sound(file):
            self.open(file)

    def expect(self, files: Sequence[Stored], lead: int) -> ReadAhead:
        """These will be needed in this order. They are read and checked up to `lead` bytes ahead."""
        return ReadAhead(self.check, files, lead)

    def release(self, file: Stored) -> None:
        """Its pages may go. They would then be read anew, so it is also hashed anew before its next use."""
        self._is_sound[self._numbers[file.path]] = False
        if file.path in self._kept:
            advise(self._kept[file.path], mmap.MADV_DONTNEED)

    def _check(self, file: Stored, data: Array) -> None:
        number = self._numbers[file.path]
        if self._is_sound[number]:
            return
        with thread_lock(f"check {number % _CHECK_LOCKS}"):
            if self._is_sound[number]:  # another thread was at it
                return
            advise(data, mmap.MADV_SEQUENTIAL)
            digest = digest_bytes(data.data)
            advise(data, mmap.MADV_RANDOM)
            if digest != file.digest:
                raise checks.damage_error(self._folder, {file.path: "does not match its digest"})
            self._is_sound[number] = True

    def _data(self, file: Stored) -> Array:
        return self._kept[file.path] if file.path in self._kept else self._map(file)

    def _map(self, file: Stored) -> Array:
        try:
            data = map_unread(self._path(file))
        except OSError as error:
            raise self._unreadable(file, error) from None
        if len(data) != file.size:
            raise checks.damage_error(self._folder, {file.path: f"has {len(data):,} bytes, not {file.size:,}"})
        return data

    def _path(self, file: Stored) -> Path | str:
        return self._path_of(file) if self._path_of else f"{self._folder}/{file.path}"  # a `Path` is slow to make

    def _unreadable(self, file: Stored, error: OSError) -> CacheError:
        if isinstance(error, FileNotFoundError):
            return CacheError(
                f"{self._folder} has lost {file.path} since it was opened. If `batchmill clean` removed this version, "
                f"open the current one. Otherwise run `batchmill verify {self._folder}`, then build it again."
            )
        return CacheError(f"{self._path(file)} cannot be read: {error.strerror or error}")
