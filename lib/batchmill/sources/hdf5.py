"""HDF5 files, read in slices."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py

from batchmill.errors import InputError
from batchmill.sources.expansion import limit_in_words, most_bytes
from batchmill.sources.file_checks import refuse_lfs_pointer
from batchmill.sources.inputs import InputFile
from batchmill.storage.remote_path import RemotePath

MAX_CHUNK_BYTES = 1 << 30  # a compressed chunk is expanded whole, to read any of it
# Reading takes kilobytes for each chunk, even one that is not stored. So the file's size limits their number.
ANY_FILE_CHUNKS = 1 << 16
FILE_BYTES_PER_CHUNK = 8
INTEGER_BYTES = 8  # integers are widened when they are read
SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SAVE_AGAIN = "If the data is real, save it again"

Dataset = Any  # h5py has no types


def is_hdf5(path: Path) -> bool:
    refuse_lfs_pointer(path)
    if not isinstance(path, RemotePath):
        return bool(h5py.is_hdf5(path))
    with path.open("rb") as file:  # a user's own block may stand first, and its size is a power of two
        for start in [0, *(1 << bits for bits in range(9, path.stat().st_size.bit_length()))]:
            file.seek(start)
            if file.read(len(SIGNATURE)) == SIGNATURE:
                return True
    return False


@contextmanager
def open_tables(file: InputFile) -> Iterator["Tables"]:
    """Fails afterwards if the file has changed since its digest was taken."""
    try:
        source = file.path.open("rb") if isinstance(file.path, RemotePath) else nullcontext(file.path)
        with source as place, h5py.File(place, "r", locking=False) as opened:  # a lock may need write access
            yield Tables(file.path, opened)
    except (OSError, RuntimeError, KeyError) as error:
        if getattr(error, "errno", None):  # the system's error, not the library's
            raise
        raise InputError(f"{file.path} is not a whole HDF5 file: {error}") from None
    finally:
        file.check_untouched()


class Tables:
    """The datasets at the top of an open file. Each is checked when it is asked for."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path = path
        self.names = [name for name in file if isinstance(name, str)]
        self._file = file

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def integers(self, name: str) -> Dataset:
        return self._checked(name, dtype_kinds="iu", expected="integers")

    def floats(self, name: str) -> Dataset:
        return self._checked(name, dtype_kinds="f", expected="floating-point numbers")

    def _checked(self, name: str, dtype_kinds: str, expected: str) -> Dataset:
        table = self._stored_here(name)
        if table.dtype.kind not in dtype_kinds:
            raise InputError(f"{self.path}: `{name}` holds {table.dtype}, and should hold {expected}")
        description = f"{self.path}: `{name}` has the shape {list(table.shape)}"
        self._check_shape(table, description)
        if table.chunks:
            self._check_chunks(table, f"{description} in chunks of {list(table.chunks)}")
        return table

    def _stored_here(self, name: str) -> Dataset:
        """Data in another file would escape this file's digest, and go stale unseen."""
        if name not in self:
            raise InputError(f"{self.path} lacks the table `{name}`")
        link = self._file.get(name, getlink=True)
        table = self._file.get(name) if isinstance(link, h5py.HardLink) else None
        if not isinstance(table, h5py.Dataset) or table.is_virtual or table.external or not table.shape:
            raise InputError(f"{self.path}: `{name}` should be a table that lies in this file, not a group or a link")
        return table

    def _check_shape(self, table: Dataset, description: str) -> None:
        """A small file can declare any shape: HDF5 stores nothing for what was never written, and reads it as zeros."""
        value_bytes = table.dtype.itemsize if table.dtype.kind == "f" else INTEGER_BYTES
        declared = math.prod(table.shape) * value_bytes
        if declared > most_bytes(self.path):
            raise InputError(
                f"{description}, which takes {declared:,} bytes, and {limit_in_words(self.path)}. "
                f"{_SAVE_AGAIN}, uncompressed and in full."
            )

    def _check_chunks(self, table: Dataset, description: str) -> None:
        chunk_bytes = math.prod(table.chunks) * table.dtype.itemsize
        if chunk_bytes > MAX_CHUNK_BYTES and _is_compressed(table):
            raise InputError(
                f"{description}, each {chunk_bytes:,} bytes, past the limit of {MAX_CHUNK_BYTES >> 30} GiB "
                f"for a compressed chunk. {_SAVE_AGAIN}, in smaller chunks."
            )
        axes = zip(table.shape, table.chunks, strict=True)
        count = math.prod((length + chunk_length - 1) // chunk_length for length, chunk_length in axes)
        most = max(ANY_FILE_CHUNKS, self.path.stat().st_size // FILE_BYTES_PER_CHUNK)
        if count > most:
            raise InputError(
                f"{description}, which makes {count:,} chunks, and the limit for a file of its size is {most:,}. "
                f"{_SAVE_AGAIN}, in larger chunks."
            )


def _is_compressed(table: Dataset) -> bool:
    return bool(table.id.get_create_plist().get_nfilters())
