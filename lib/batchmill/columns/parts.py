"""Writing and reading a part: the safetensors file that holds some rows of all the columns of a table.

A dense column `x` is the tensor `x`, a ragged one is `x.values` and `x.offsets`, and strings are `x.utf8` and
`x.offsets`. The file has the length of its header, then that header as JSON, and then the tensors' bytes.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pyarrow

from batchmill.columns.arrays import Array, Columns, Ragged, Strings, as_strings, narrow
from batchmill.errors import InputError

Form = Literal["dense", "ragged", "strings"]

_LENGTH_BYTES = 8  # at the start of the file; they give the header's length
_LARGEST_HEADER = 100_000_000  # the format's own limit
_ALIGNMENT = 8  # the size of the widest type
_NUMPY_TYPES = {
    "BOOL": "?",
    "U8": "u1",
    "I8": "i1",
    "U16": "<u2",
    "I16": "<i2",
    "U32": "<u4",
    "I32": "<i4",
    "I64": "<i8",
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
}
_DTYPES = {name: np.dtype(code) for name, code in _NUMPY_TYPES.items()}
_SAFETENSORS_TYPES = {dtype: name for name, dtype in _DTYPES.items()}


class TensorEntry(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int  # in the file


class SerializedPart(NamedTuple):
    pieces: list[memoryview]  # the file's bytes, in order
    rows: int


def serialize(columns: Columns) -> SerializedPart:
    (rows,) = {len(column) for column in columns.values()}  # all columns are equally long
    _check_names(columns)
    return SerializedPart(serialize_tensors(_named_tensors(columns), {}), rows)


def serialize_tensors(tensors: Iterable[tuple[str, Array]], metadata: Mapping[str, str]) -> list[memoryview]:
    """The bytes of a safetensors file, in pieces.

    The safetensors package is not used: it copies all data twice, and digests need bytes that no upgrade changes.
    """
    ordered = _widest_first(tensors)
    return [memoryview(_header(ordered, metadata)), *(array.ravel().view(np.uint8).data for _, array in ordered)]


def ragged_part_size(name: str, rows: int, values: int, dtype: np.dtype[Any]) -> int:
    """The bytes of a part that has only this ragged column, of so many single values."""
    tensors = {
        f"{name}.values": np.broadcast_to(np.zeros((), dtype), values),
        f"{name}.offsets": np.broadcast_to(np.int64(0), rows + 1),
    }
    return len(_header(_widest_first(tensors.items()), {})) + sum(array.nbytes for array in tensors.values())


def _widest_first(tensors: Iterable[tuple[str, Array]]) -> list[tuple[str, Array]]:
    """That keeps every tensor aligned."""
    return sorted(tensors, key=lambda tensor: (-tensor[1].itemsize, tensor[0]))


def _header(tensors: Iterable[tuple[str, Array]], metadata: Mapping[str, str]) -> bytes:
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    start = 0
    for name, array in tensors:
        stop = start + array.nbytes
        header[name] = {"dtype": _SAFETENSORS_TYPES[array.dtype], "shape": array.shape, "data_offsets": [start, stop]}
        start = stop
    header_json = orjson.dumps(header)
    header_json += b" " * (-len(header_json) % _ALIGNMENT)
    return len(header_json).to_bytes(_LENGTH_BYTES, "little") + header_json


def _check_names(columns: Columns) -> None:
    """A column may have any name, except one that another column needs for its own tensors."""
    dense = {name for name, column in columns.items() if not isinstance(column, Ragged | list | pyarrow.Array)}
    for name, column in columns.items():
        if name in dense:
            continue
        clashes = dense & {f"{name}.values", f"{name}.offsets", f"{name}.utf8"}
        # Collation gets a ragged column's lengths under this name, so a column may have it only if it holds the same.
        lengths_name = f"{name}.lengths"
        has_namesake = isinstance(column, Ragged) and lengths_name in columns
        if has_namesake and not np.array_equal(columns[lengths_name], column.lengths):
            clashes.add(lengths_name)
        if clashes:
            raise InputError(f"the column `{name}` needs the name `{min(clashes)}`, which another has. Rename one.")


def _named_tensors(columns: Columns) -> Iterator[tuple[str, Array]]:
    for name, column in columns.items():
        if isinstance(column, list | pyarrow.Array):
            utf8 = _utf8(column)
            yield f"{name}.utf8", utf8.values
            yield f"{name}.offsets", utf8.offsets
        elif isinstance(column, Ragged):
            yield f"{name}.values", narrow(column.values)
            yield f"{name}.offsets", column.offsets
        else:
            yield name, narrow(column)


def _utf8(texts: list[str] | Strings) -> Ragged:
    if isinstance(texts, list) or not len(texts):
        encoded = [text.encode() for text in texts]
        return Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), list(map(len, encoded)))
    # An Arrow array may be a slice of a longer one, whose buffers it shares.
    _, offsets, data = texts.buffers()
    unsliced = Ragged(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64))
    return unsliced.between(texts.offset, texts.offset + len(texts))


def view_part(file: Path | Array, rows: int | None = None) -> dict[str, Any]:
    """A part's columns as read-only views of the file, with strings as `Strings`. `column_forms` explains `rows`."""
    tensors = map_part(file)
    columns = {}
    for name, form in column_forms(tensors, rows).items():
        if form == "strings":
            columns[name] = as_strings(Ragged(tensors[f"{name}.utf8"], tensors[f"{name}.offsets"]))
        elif form == "ragged":
            columns[name] = Ragged(tensors[f"{name}.values"], tensors[f"{name}.offsets"])
        else:
            columns[name] = tensors[name]
    return columns


def column_forms(tensors: Mapping[str, Array | TensorEntry], rows: int | None) -> dict[str, Form]:
    """The columns that a part's tensors make up, by name.

    A dense column may itself be named `x.offsets`. Real offsets differ from it in having one entry more than `rows`.
    Without `rows`, every tensor of such a name is taken for offsets.
    """
    with_offsets = {
        tensor.removesuffix(".offsets")
        for tensor, array in tensors.items()
        if tensor.endswith(".offsets") and array.shape[0] != rows
    }
    forms: dict[str, Form] = {}
    for tensor in tensors:
        name, dot, ending = tensor.rpartition(".")
        if not dot or name not in with_offsets or ending not in ("values", "utf8", "offsets"):
            forms[tensor] = "dense"
        elif ending == "values":
            forms[name] = "ragged"
        elif ending == "utf8":
            forms[name] = "strings"
    return forms


def map_part(file: Path | Array) -> dict[str, Array]:
    """A part's tensors as read-only views of the file, which may be mapped already."""
    data = map_file(file) if isinstance(file, Path) else file
    return {name: np.ndarray(shape, dtype, data, start) for name, (dtype, shape, start) in header_of(data).items()}


def read_header(read: Callable[[int, int], bytes], size: int) -> dict[str, TensorEntry]:
    """`read(count, start)` gives bytes of a file of this size.

    The file need not be hashed yet. So this raises ValueError unless the tensors fill it exactly, one after another.
    """
    header_end = _LENGTH_BYTES + int.from_bytes(read(_LENGTH_BYTES, 0), "little")
    if header_end > min(size, _LARGEST_HEADER):
        raise ValueError("its header is too long")
    entries = {}
    start = header_end
    try:
        for name, entry in orjson.loads(read(header_end - _LENGTH_BYTES, _LENGTH_BYTES)).items():
            dtype, shape = _DTYPES[entry["dtype"]], entry["shape"]
            if header_end + entry["data_offsets"][0] != start or min(shape) < 0:
                raise ValueError("its tensors are out of place")
            entries[name] = TensorEntry(dtype, tuple(shape), start)
            start += math.prod(shape) * dtype.itemsize
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError("its header lists no tensors") from error
    if start != size:
        raise ValueError("its tensors do not fill it")
    return entries


def header_of(file: Path | str | Array, size: int | None = None) -> dict[str, TensorEntry]:
    """Of a file that may be mapped already. No more than the header is read from the disk."""
    if isinstance(file, np.ndarray):
        return read_header(lambda count, start: file[start : start + count].tobytes(), len(file))
    descriptor = os.open(file, os.O_RDONLY)
    try:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        return read_header(partial(os.pread, descriptor), size or os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)


def map_file(path: Path) -> Array:
    """The file's bytes, read-only. They stay readable if the file is removed."""
    # Unlike Python's mmap, Arrow's outlives its file descriptor, so a cache may have more parts than `ulimit -n`.
    with pyarrow.memory_map(os.fsencode(path)) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)
