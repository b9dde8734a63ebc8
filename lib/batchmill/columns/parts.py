"""A part: the safetensors file that holds some rows of all the columns of a table.

A dense column `x` is the tensor `x`, a ragged one is `x.values` and `x.offsets`, and strings are `x.utf8` and
`x.offsets`.
"""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow

from batchmill.columns.arrays import Array, Columns, Ragged, Strings, as_strings, narrow
from batchmill.errors import InputError

Form = Literal["dense", "ragged", "strings"]
_STORED_TYPES = {"BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4"}
_STORED_TYPES |= {"I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
_TYPE_NAMES = {np.dtype(code): name for name, code in _STORED_TYPES.items()}


def serialize(columns: Columns) -> tuple[list[memoryview], int]:
    """A part's bytes, in pieces, and its number of rows."""
    (rows,) = {len(column) for column in columns.values()}
    _check_names(columns)
    return serialize_tensors(_tensors(columns), {}), rows


def _check_names(columns: Columns) -> None:
    """Any name will do, except one that another column needs for its own tensors."""
    dense = {name for name, column in columns.items() if not isinstance(column, Ragged | list | pyarrow.Array)}
    for name in [name for name in columns if name not in dense]:
        clashes = dense & {f"{name}.values", f"{name}.offsets", f"{name}.utf8"}
        column, lengths = columns[name], f"{name}.lengths"
        if isinstance(column, Ragged) and lengths in columns and not np.array_equal(columns[lengths], column.lengths):
            clashes.add(lengths)
        if clashes:
            raise InputError(f"the column `{name}` needs the name `{min(clashes)}`, which another has. Rename one.")


def serialize_tensors(tensors: Iterable[tuple[str, Array]], metadata: Mapping[str, str]) -> list[memoryview]:
    """The safetensors package is not used: it copies all data twice, and digests need bytes that no upgrade changes."""
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    pieces, filled = [], 0
    # Widest first, which keeps every tensor aligned.
    for name, array in sorted(tensors, key=lambda tensor: (-tensor[1].itemsize, tensor[0])):
        extent = [filled, filled := filled + array.nbytes]
        header[name] = {"dtype": _TYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": extent}
        pieces.append(array.ravel().view(np.uint8).data)
    text = orjson.dumps(header)
    text += b" " * (-len(text) % 8)
    return [memoryview(len(text).to_bytes(8, "little") + text), *pieces]


def _tensors(columns: Columns) -> Iterable[tuple[str, Array]]:
    for name, column in columns.items():
        if isinstance(column, list | pyarrow.Array):
            utf8 = _utf8(column)
            yield from ((f"{name}.utf8", utf8.values), (f"{name}.offsets", utf8.offsets))
        elif isinstance(column, Ragged):
            yield from ((f"{name}.values", narrow(column.values)), (f"{name}.offsets", column.offsets))
        else:
            yield name, narrow(column)


def _utf8(texts: list[str] | Strings) -> Ragged:
    if isinstance(texts, list) or not len(texts):
        encoded = [text.encode() for text in texts]
        return Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), list(map(len, encoded)))
    _, offsets, data = texts.buffers()
    whole = Ragged(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64))
    return whole.between(texts.offset, texts.offset + len(texts))


def column_forms(tensors: Mapping[str, Array], rows: int | None) -> dict[str, Form]:
    """A part's columns by name. A dense one may be named like offsets, which have one entry more than `rows`."""
    with_offsets = {
        tensor.removesuffix(".offsets")
        for tensor, array in tensors.items()
        if tensor.endswith(".offsets") and len(array) != rows
    }
    forms: dict[str, Form] = {}
    for tensor in tensors:
        name, dot, ending = tensor.rpartition(".")
        if not dot or name not in with_offsets or ending not in ("values", "utf8", "offsets"):
            forms[tensor] = "dense"
        elif ending != "offsets":
            forms[name] = "ragged" if ending == "values" else "strings"
    return forms


def view_part(file: Path | Array, rows: int | None = None) -> dict[str, Any]:
    """A part's columns as read-only views of the file, with strings as `Strings`.

    Without `rows`, every tensor `x.offsets` is taken for offsets.
    """
    tensors, columns = map_part(file), {}
    for name, form in column_forms(tensors, rows).items():
        if form == "strings":
            columns[name] = as_strings(Ragged(tensors[f"{name}.utf8"], tensors[f"{name}.offsets"]))
        elif form == "ragged":
            columns[name] = Ragged(tensors[f"{name}.values"], tensors[f"{name}.offsets"])
        else:
            columns[name] = tensors[name]
    return columns


def map_file(path: Path) -> Array:
    """Its bytes, read-only. They stay readable if the file is removed."""
    # Unlike Python's mmap, Arrow's outlives its file descriptor, so a cache may have more parts than `ulimit -n`.
    with pyarrow.memory_map(os.fsencode(path)) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)


def map_part(file: Path | Array) -> dict[str, Array]:
    """A part's tensors as read-only views of the file, which may be mapped already."""
    data = map_file(file) if isinstance(file, Path) else file
    start = 8 + int(data[:8].view("<u8")[0])
    return {
        name: np.frombuffer(
            data, _STORED_TYPES[entry["dtype"]], math.prod(entry["shape"]), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in orjson.loads(data[8:start].tobytes()).items()
    }
