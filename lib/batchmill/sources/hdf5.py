"""HDF5 files, read in slices."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from batchmill.errors import InputError
from batchmill.sources.expansion import most_bytes, the_limit
from batchmill.sources.inputs import InputFile, refuse_lfs_pointer

MAX_CHUNK_BYTES = 1 << 30  # a compressed chunk is expanded whole, to read any of it
ANY_FILE_CHUNKS, CHUNK_ENTRY_BYTES = 1 << 16, 8  # reading takes kilobytes for each chunk, even one that is not stored

Dataset = Any


def is_hdf5(path: Path) -> bool:
    refuse_lfs_pointer(path)
    return bool(h5py.is_hdf5(path))


class Tables:
    """The datasets at the top of an open file."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path, self.names, self._file = path, [name for name in file if isinstance(name, str)], file

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def integers(self, name: str) -> Dataset:
        return self._get(name, "iu", "integers")

    def floats(self, name: str) -> Dataset:
        return self._get(name, "f", "floating-point numbers")

    def _get(self, name: str, kinds: str, noun: str) -> Dataset:
        if name not in self:
            raise InputError(f"{self.path} lacks the table `{name}`")
        found = self._file.get(name) if isinstance(self._file.get(name, getlink=True), h5py.HardLink) else None
        # Data in another file would escape this file's digest, and go stale unseen.
        if not isinstance(found, h5py.Dataset) or found.is_virtual or found.external or not found.shape:
            raise InputError(f"{self.path}: `{name}` should be a table that lies in this file, not a group or a link")
        if found.dtype.kind not in kinds:
            raise InputError(f"{self.path}: `{name}` holds {found.dtype}, and should hold {noun}")
        self._check_sizes(name, found)
        return found

    def _check_sizes(self, name: str, table: Dataset) -> None:
        """HDF5 stores nothing for what was never written, and reads it as zeros."""
        place, again = f"{self.path}: `{name}` has the shape {list(table.shape)}", "If the data is real, save it again"
        value_bytes = table.dtype.itemsize if table.dtype.kind == "f" else 8  # integers are widened
        if (declared := math.prod(table.shape) * value_bytes) > most_bytes(self.path):
            raise InputError(
                f"{place}, which takes {declared:,} bytes, and {the_limit(self.path)}. "
                f"{again}, uncompressed and in full."
            )
        if not table.chunks:
            return
        place += f" in chunks of {list(table.chunks)}"
        size = math.prod(table.chunks) * table.dtype.itemsize
        if size > MAX_CHUNK_BYTES and table.id.get_create_plist().get_nfilters():
            raise InputError(
                f"{place}, each {size:,} bytes, past the limit of {MAX_CHUNK_BYTES >> 30} GiB for a compressed chunk. "
                f"{again}, in smaller chunks."
            )
        count = math.prod(-(-whole // own) for whole, own in zip(table.shape, table.chunks, strict=True))
        if count > (most := max(ANY_FILE_CHUNKS, self.path.stat().st_size // CHUNK_ENTRY_BYTES)):
            raise InputError(
                f"{place}, which makes {count:,} chunks, and the limit for a file of its size is {most:,}. "
                f"{again}, in larger chunks."
            )


@contextmanager
def open_tables(file: InputFile) -> Iterator[Tables]:
    try:
        with h5py.File(file.path, "r", locking=False) as opened:  # a lock needs write access on some shares
            yield Tables(file.path, opened)
    except (OSError, RuntimeError, KeyError) as error:
        if getattr(error, "errno", None):  # the system's, not the library's
            raise
        raise InputError(f"{file.path} is not a whole HDF5 file: {error}") from None
    finally:
        file.check_untouched()
