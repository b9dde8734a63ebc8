"""Where a table's tensors lie in its parts. It is known from their headers, without opening any."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, Protocol

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.columns.parts import Form, TensorEntry, column_forms, header_of, map_file
from batchmill.errors import CacheError
from batchmill.storage.forks import thread_lock


class PartSource(Protocol):
    """A table's parts, by their numbers."""

    @property
    def rows(self) -> Sequence[int]: ...

    def header(self, part: int) -> dict[str, TensorEntry]: ...

    def open(self, part: int) -> Array:
        """The file's bytes, which last as long as any view of them."""

    def check(self, part: int) -> None:
        """Raise if the part is damaged, even where `open` would not."""

    def will_read(self, views: Sequence[Array]) -> None:
        """These large rows are about to be copied."""


class SoundParts:
    """Files that the caller has checked, each with its number of rows. They may be mapped already."""

    def __init__(self, parts: Sequence[tuple[Path | Array, int]]) -> None:
        self._files = [file for file, _ in parts]
        self.rows = [rows for _, rows in parts]

    def header(self, part: int) -> dict[str, TensorEntry]:
        return header_of(self._files[part])

    def open(self, part: int) -> Array:
        file = self._files[part]
        return map_file(file) if isinstance(file, Path) else file

    def check(self, part: int) -> None:
        pass

    def will_read(self, views: Sequence[Array]) -> None:
        pass


@dataclass(frozen=True)
class TensorLayout:
    """One tensor in all parts. An *entry* is one index of its first dimension."""

    in_parts: list[TensorEntry]
    dtype: np.dtype[Any]  # one that holds all `types`, as each part has its own narrowest
    types: list[np.dtype[Any]]
    entry_shape: tuple[int, ...]
    is_regular: bool  # whether all entries have that shape
    # For each part:
    type_numbers: Array
    starts: Array
    lengths: Array  # in entries
    sizes: Array  # in values

    @classmethod
    def of(cls, in_parts: list[TensorEntry]) -> "TensorLayout":
        dtypes, shapes, starts = zip(*in_parts, strict=True)
        types = list(dict.fromkeys(dtypes))
        entry_shapes = {shape[1:] for shape in shapes if shape[0]} or {shapes[0][1:]}
        return cls(
            in_parts,
            dtype=np.result_type(*types),
            types=types,
            entry_shape=min(entry_shapes),
            is_regular=len(entry_shapes) == 1,
            type_numbers=np.array(list(map(types.index, dtypes)), np.int8),
            starts=np.array(starts),
            lengths=np.array([shape[0] for shape in shapes]),
            sizes=np.array(list(map(math.prod, shapes))),
        )

    def with_part(self, part: int, entry: TensorEntry) -> "TensorLayout":
        """It shares the arrays with this one, which stays right for the parts that it knew."""
        types = list(dict.fromkeys([*self.types, entry.dtype]))
        entry_shapes = {self.entry_shape} if self.lengths.any() or not entry.shape[0] else set()
        if entry.shape[0]:
            entry_shapes.add(entry.shape[1:])
        self.in_parts[part] = entry
        self.type_numbers[part] = types.index(entry.dtype)
        self.starts[part], self.lengths[part], self.sizes[part] = entry.start, entry.shape[0], math.prod(entry.shape)
        is_regular = self.is_regular and len(entry_shapes) == 1
        dtype = np.result_type(*types)
        return replace(self, dtype=dtype, types=types, entry_shape=min(entry_shapes), is_regular=is_regular)

    @property
    def entry_bytes(self) -> int:
        return math.prod(self.entry_shape) * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        itemsizes = np.array([dtype.itemsize for dtype in self.types])
        return int(self.sizes @ itemsizes[self.type_numbers])


@dataclass(frozen=True)
class Layout:
    tensors: dict[str, TensorLayout]
    forms: dict[str, Form]
    row_starts: Array  # each part's first row, and then the number of rows
    unread: set[int] = field(default_factory=set)  # parts that count as empty, until `learn` is given their header
    stored_bytes: int | None = None  # of all parts, where some are unread

    @classmethod
    def from_first(cls, source: PartSource, stored_bytes: int) -> "Layout":
        """For parts whose headers are costly to reach. Types then widen as parts are opened."""
        first = source.header(0)
        others = range(1, len(source.rows))
        tensors = {}
        for name, entry in first.items():
            empty = entry._replace(shape=(0, *entry.shape[1:]))
            tensors[name] = TensorLayout.of([entry, *[empty] * len(others)])
        forms = column_forms(first, source.rows[0])
        layout = cls(tensors, forms, np.cumsum([0, *source.rows]), set(others), stored_bytes)
        layout._require_rows(source, 0, first)
        return layout

    def learn(self, source: PartSource, part: int, header: dict[str, TensorEntry]) -> None:
        self._require_rows(source, part, header)
        with thread_lock("layout"):
            for name, tensor in self.tensors.items():
                self.tensors[name] = tensor.with_part(part, header[name])
            self.unread.discard(part)

    def _require_rows(self, source: PartSource, part: int, header: dict[str, TensorEntry]) -> None:
        if not header.keys() >= self.tensors.keys():
            refuse(source, part)
        for name, form in self.forms.items():
            rows = header[name].shape[0] if form == "dense" else header[f"{name}.offsets"].shape[0] - 1
            if rows < source.rows[part]:
                refuse(source, part)

    @classmethod
    def read(cls, source: PartSource) -> "Layout":
        first = source.header(0)
        entries = {name: [entry] for name, entry in first.items()}
        for part in range(1, len(source.rows)):
            header = source.header(part)
            if not header.keys() >= entries.keys():
                refuse(source, 0, part)
            for name, in_parts in entries.items():
                in_parts.append(header[name])

        tensors = {name: TensorLayout.of(in_parts) for name, in_parts in entries.items()}
        forms = column_forms(first, source.rows[0])
        rows = np.array(source.rows)
        for name, form in forms.items():
            is_short = tensors[name].lengths < rows if form == "dense" else tensors[f"{name}.offsets"].lengths <= rows
            if is_short.any():
                refuse(source, 0, int(is_short.argmax()))
        return cls(tensors, forms, np.append(0, rows.cumsum()))


def refuse(source: PartSource, *parts: int) -> NoReturn:
    """For parts whose numbers make no sense. Most likely one is damaged, and its check says so."""
    for part in parts:
        source.check(part)
    raise CacheError(f"part {parts[-1]} of a table does not hold the rows that are listed for it. Build again.")
