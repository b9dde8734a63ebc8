"""HDF5 files, read in slices."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from batchmill.errors import InputError
from batchmill.sources.inputs import InputFile, refuse_lfs_pointer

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
        return found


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
