"""Arrow IPC files and streams, read through a memory map in batches of bounded size."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow
from pyarrow import types

from batchmill.errors import InputError
from batchmill.sources.expansion import LEAST_VALUE_BYTES, Meter, check_expansion
from batchmill.sources.ipc_sizes import declared_sizes, is_file_format
from batchmill.sources.record_batches import batch_rows

SUFFIXES = (".arrow", ".feather")
OLD_FEATHER = b"FEA1"
BATCH_BYTES = 16 << 20  # a batch of long rows has fewer of them
VIEW_NUMBERS = 4  # a string view is four int32, of which the first is its length
ADVICE = "If the data is real, save it without compression or dictionaries, or in several files."


class IpcFile:
    """`file` is open, and not packed. `path` is the user's file, whose size sets the limit."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        if file.read(len(OLD_FEATHER)) == OLD_FEATHER:
            raise InputError(f"{path} is in version 1 of Feather. Save it again with Arrow, which writes version 2.")
        self._path = path
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._content = pyarrow.py_buffer(self._map)
        self.schema = self._reader([]).schema

    def batches(self, columns: Sequence[str]) -> Iterator[Any]:
        """These columns as record batches of a few rows each."""

        def all_sizes() -> Iterator[int]:
            return map(_batch_bytes, self._stored_batches(columns))

        check_expansion(self._path, self._declared_sizes(), ADVICE)
        meter = Meter(self._path, all_sizes, ADVICE)
        file_size = self._path.stat().st_size
        for batch in self._stored_batches(columns):
            size = _batch_bytes(batch)
            meter.add(size, file_size)
            step = batch_rows(rows_that_fit=BATCH_BYTES * len(batch) // max(size, 1))
            for start in range(0, len(batch), step):
                piece = batch.slice(start, step)
                _validate(filter(_is_flat, piece.columns))
                yield piece
                self._release_pages()

    def _declared_sizes(self) -> Iterator[int]:
        for size in declared_sizes(self._content):
            yield size
            self._release_pages()

    def _reader(self, positions: list[int]) -> Any:
        options = pyarrow.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
        open_reader = pyarrow.ipc.open_file if is_file_format(self._content) else pyarrow.ipc.open_stream
        return open_reader(self._content, options=options)

    def _stored_batches(self, columns: Sequence[str]) -> Iterator[Any]:
        reader = self._reader([position for position, name in enumerate(self.schema.names) if name in columns])
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file_format(self._content) else reader
        for batch in batches:
            batch.validate()
            _validate(column for column in batch.columns if not _is_flat(column))
            yield batch
            self._release_pages()

    def _release_pages(self) -> None:
        """Or all that was read would count as the process's memory. A page that is needed again is mapped again."""
        self._map.madvise(mmap.MADV_DONTNEED)


def _is_flat(array: Any) -> bool:
    """Whether a slice can be validated without reading the rest."""
    is_indirect = types.is_dictionary(array.type) or isinstance(array.type, pyarrow.BaseExtensionType)
    return not array.type.num_fields and not is_indirect


def _validate(arrays: Iterable[Any]) -> None:
    """Arrow trusts a file's offsets, so a damaged one would crash the process."""
    for array in arrays:
        array.validate(full=True)


def _batch_bytes(batch: Any) -> int:
    return sum(map(_decoded_bytes, batch.columns))


def _decoded_bytes(array: Any) -> int:
    """What the values take once none of them share their bytes."""
    least = len(array) * LEAST_VALUE_BYTES
    if types.is_dictionary(array.type):
        return least + int(_lengths(array.dictionary)[array.indices.drop_null().to_numpy()].sum())
    if types.is_string_view(array.type) or types.is_binary_view(array.type):
        return least + int(_lengths(array).sum())
    if types.is_struct(array.type):
        return sum(map(_decoded_bytes, array.flatten()))
    if array.type.num_fields and hasattr(array, "values"):  # a list or a map
        return least + _decoded_bytes(array.values)
    return max(least, int(array.get_total_buffer_size()))


def _lengths(array: Any) -> Any:
    """The bytes of each text. For values of another type, their average stands in."""
    from pyarrow import compute

    if len(array) and (types.is_string_view(array.type) or types.is_binary_view(array.type)):
        views = np.frombuffer(array.buffers()[1], np.uint32, (array.offset + len(array)) * VIEW_NUMBERS)
        return views[array.offset * VIEW_NUMBERS :: VIEW_NUMBERS]
    if array.type in (pyarrow.string(), pyarrow.large_string(), pyarrow.binary(), pyarrow.large_binary()):
        return compute.binary_length(array).fill_null(0).to_numpy()
    return np.full(len(array), array.nbytes // max(len(array), 1))
