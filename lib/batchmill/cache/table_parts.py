"""A table's files as the source of its parts."""

from collections.abc import Sequence

from batchmill.cache.local_files import LocalFiles
from batchmill.cache.manifest import Stored
from batchmill.cache.remote_files import RemoteFiles
from batchmill.columns.arrays import Array
from batchmill.columns.parts import TensorEntry


class CheckedParts:
    """Each part is hashed before anything is read from it."""

    def __init__(self, files: LocalFiles | RemoteFiles, stored: Sequence[Stored]) -> None:
        self._files = files
        self._stored = stored
        self.rows = [part.rows for part in stored]

    def header(self, part: int) -> dict[str, TensorEntry]:
        return self._files.header(self._stored[part])

    def open(self, part: int) -> Array:
        return self._files.open(self._stored[part])

    def check(self, part: int) -> None:
        self._files.check(self._stored[part])

    def will_read(self, views: Sequence[Array]) -> None:
        """Hashing has read them."""


class UncheckedParts(CheckedParts):
    """For a full shuffle, whose first batches would otherwise wait for nearly all parts."""

    def __init__(self, files: LocalFiles, stored: Sequence[Stored], fit_memory: bool) -> None:
        super().__init__(files, stored)
        self._local_files = files
        self._fit_memory = fit_memory

    def open(self, part: int) -> Array:
        return self._local_files.open_unchecked(self._stored[part])

    def will_read(self, views: Sequence[Array]) -> None:
        if not self._fit_memory:
            self._local_files.will_read(views)
