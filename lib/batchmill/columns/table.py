"""Gathering rows from the parts of a table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns import open_parts
from batchmill.columns.arrays import Array, Ragged, run_indices
from batchmill.columns.carried import carried_key
from batchmill.columns.layout import Layout, PartSource, SoundParts
from batchmill.columns.open_parts import OpenParts
from batchmill.columns.padding import Padded
from batchmill.columns.picks import Picks, joined
from batchmill.columns.rows import join_rows

ROWS_AT_ONCE = 1024  # in a table of too many parts to hold them all
# Rows stay ragged if padding would make them more than this many times as large, as one very long row can.
MOST_PADDING = 32


class Extents(NamedTuple):
    """Where some rows of a ragged column lie."""

    starts: Array  # among the values of all parts, laid end to end
    lengths: Array


class Stretches(NamedTuple):
    """Runs of a ragged column's values, each within one part."""

    parts: Array
    starts: Array  # among the values of that part
    stops: Array


class PartArrays:
    """A tensor as a read-only view of each part. A part is opened and checked when it is asked for."""

    def __init__(self, count: int, array_of: Callable[[int], Array]) -> None:
        self._parts = range(count)
        self._array_of = array_of

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, part: int) -> Array:
        return self._array_of(self._parts[part])

    def __iter__(self) -> Iterator[Array]:
        return map(self._array_of, self._parts)


class Table:
    """Parts with the same columns, one after another.

    It hands out copies that are as narrow as the stored values. Only `views` and `mapped` give the files' own memory.
    """

    def __init__(self, parts: Sequence[tuple[Path | Array, int]] | PartSource, layout: Layout | None = None) -> None:
        """In a sequence, each part comes with its number of rows. A `layout` spares reading their headers again."""
        self._source = SoundParts(parts) if isinstance(parts, Sequence) else parts
        self.layout = layout or Layout.read(self._source)
        self._open = OpenParts(self._source, self.layout)
        self._tensors = self.layout.tensors
        self._forms = self.layout.forms
        self._part_starts = self.layout.row_starts
        self._value_starts: dict[str, Array] = {}  # the same for the values of a ragged column, once it is needed

        self.dense = [name for name, form in self._forms.items() if form == "dense"]
        self.ragged = [name for name, form in self._forms.items() if form == "ragged"]
        self.carried = {name: key for name in self._forms if (key := carried_key(name))}  # the batch key of each
        self._numeric = {*self.dense, *(f"{name}.values" for name in self.ragged)}
        self.nbytes = self.layout.stored_bytes or sum(tensor.nbytes for tensor in self._tensors.values())

    def __len__(self) -> int:
        return int(self._part_starts[-1])

    def take(self, rows: Array, padded: bool = False, only: str | None = None) -> dict[str, Any]:
        """The columns at these rows. With `padded`, a ragged one may come as `Padded`."""
        return self._take([name for name in self._forms if not only or name == only], rows, padded)

    def take_strings(self, rows: Array) -> dict[str, Any]:
        """Like `take`, for the columns of strings alone."""
        names = [name for name, form in self._forms.items() if form == "strings"]
        return self._take(names, rows, padded=False) if names else {}

    def read(self) -> dict[str, Any]:
        """All rows of all columns."""
        return self.take(np.arange(len(self)))

    def column(self, name: str) -> Array:
        """All of one dense column, in a single copy."""
        if self.layout.unread:
            parts = [part.copy() for part in self.mapped(name)]
            return joined(self._tensors[name], filter(len, parts))
        tensor = self._tensors[name]
        whole = np.empty((tensor.lengths.sum(), *tensor.entry_shape), tensor.dtype)
        for stop, part in zip(tensor.lengths.cumsum().tolist(), self.mapped(name), strict=True):
            if len(part):
                whole[stop - len(part) : stop] = part
        return whole

    def views(self, name: str, rows: Array) -> list[Array]:
        """Each of these rows as a read-only view. This is for large rows, which the caller should copy only once."""
        picks = self._pick(rows)
        if self._forms[name] == "dense":
            views = picks.dense_views(name)
        else:
            views = list(picks.slices(f"{name}.values", *picks.bounds(name, f"{name}.values")))
        self._source.will_read(views)
        return views

    def lengths(self, name: str, rows: Array) -> Array:
        """Of these rows of a ragged column. Unlike `extents`, it needs to know no other part."""
        if chunks := self._chunks(rows):
            return np.concatenate([self.lengths(name, chunk) for chunk in chunks])
        starts, stops = self._pick(rows).bounds(name, f"{name}.values")
        lengths: Array = stops - starts
        return lengths

    def total_lengths(self, names: Iterable[str], rows: Array) -> Array:
        """For each of these rows, its values in all these ragged columns."""
        total: Array = np.sum([self.lengths(name, rows) for name in names], axis=0)
        return total

    def extents(self, name: str, rows: Array) -> Extents:
        if chunks := self._chunks(rows):
            return Extents(*map(np.concatenate, zip(*(self.extents(name, chunk) for chunk in chunks), strict=True)))
        picks = self._pick(rows)
        starts, stops = picks.bounds(name, f"{name}.values")
        return Extents(starts + self.value_starts(name)[picks.parts], stops - starts)

    def value_starts(self, name: str) -> Array:
        """Where each part's values of a ragged column start among those of all parts, and then their number."""
        if name not in self._value_starts:
            self._read_headers()
            self.set_value_counts(name, self._tensors[f"{name}.values"].lengths)
        return self._value_starts[name]

    def set_value_counts(self, name: str, counts: Array) -> None:
        """For each part. It spares `value_starts` the opening of unread parts."""
        self._value_starts[name] = np.append(0, counts.cumsum())

    def stretches(self, name: str, starts: Array, width: int) -> Stretches:
        """Where the `width` values from each start lie, in order. A run is cut wherever a part ends."""
        bounds = self.value_starts(name)
        first_parts = bounds.searchsorted(starts, side="right") - 1
        counts = bounds.searchsorted(starts + width) - first_parts
        parts = run_indices(first_parts, counts)
        in_part = starts.repeat(counts) - bounds[parts]
        return Stretches(parts, np.maximum(in_part, 0), np.minimum(in_part + width, bounds[parts + 1] - bounds[parts]))

    def values_at(self, name: str, starts: Array, width: int) -> Array:
        """[starts, width]: consecutive values of a ragged column, across its rows and parts."""
        if chunks := self._chunks(starts):
            return np.concatenate([self.values_at(name, chunk, width) for chunk in chunks])
        parts, firsts, stops = self.stretches(name, starts, width)
        picks = Picks(self._source, self.layout, parts, firsts, self._open.hold(parts))
        return picks.end_to_end(f"{name}.values", firsts, stops).reshape(len(starts), width)

    def rows_at(self, name: str, places: Array) -> Array:
        """The row that holds each of these values of a ragged column."""
        parts, in_part, _ = self.stretches(name, places, 1)
        rows: Array = self._part_starts[parts]
        by_part = parts.argsort()
        used, firsts = np.unique(parts[by_part], return_index=True)
        for part, own in zip(used.tolist(), np.split(by_part, firsts[1:]), strict=False):
            offsets = self._open.tensors_of(part)[f"{name}.offsets"]
            rows[own] += offsets.searchsorted(in_part[own], side="right") - 1
        return rows

    def mapped(self, name: str) -> PartArrays:
        def array_of(part: int) -> Array:
            self._source.check(part)
            return self._open.tensors_of(part)[name]

        return PartArrays(len(self._source.rows), array_of)

    def close(self, part: int) -> None:
        """Let go of a part until it is needed again. Views of it stay valid."""
        self._open.close(part)

    def close_all(self) -> None:
        self._open.close_all()

    def numeric(self) -> dict[str, np.dtype[Any]]:
        """The tensors of dense columns and the values of ragged ones, each with a type that holds all its parts."""
        self._read_headers()
        return {name: tensor.dtype for name, tensor in self._tensors.items() if name in self._numeric}

    @property
    def joined_bytes(self) -> int:
        """The size of the `numeric` tensors once their parts are joined, as they are on a device."""
        return sum(dtype.itemsize * int(self._tensors[name].sizes.sum()) for name, dtype in self.numeric().items())

    def _read_headers(self) -> None:
        for part in sorted(self.layout.unread):
            self._open.tensors_of(part)

    def _take(self, names: list[str], rows: Array, padded: bool) -> dict[str, Any]:
        if chunks := self._chunks(rows):
            return join_rows([self._take(names, chunk, padded=False) for chunk in chunks])
        picks = self._pick(rows)
        columns: dict[str, Any] = {}
        for name in names:
            if self._forms[name] == "dense":
                columns[name] = picks.dense(name)
            elif self._forms[name] == "strings":
                encoded = picks.slices(f"{name}.utf8", *picks.bounds(name, f"{name}.utf8"))
                columns[name] = list(map(bytes.decode, map(np.ndarray.tobytes, encoded)))
            else:
                columns[name] = self._take_ragged(name, picks, padded)
        return columns

    def _take_ragged(self, name: str, picks: Picks, padded: bool) -> Ragged | Padded:
        tensor = f"{name}.values"
        starts, stops = picks.bounds(name, tensor)
        lengths = stops - starts
        width = int(lengths.max(initial=0))
        if padded and 0 < width * len(lengths) <= MOST_PADDING * lengths.sum():
            return picks.padded(tensor, starts, stops, width)
        return Ragged.from_lengths(picks.end_to_end(tensor, starts, stops), lengths)

    def _pick(self, rows: Array) -> Picks:
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"a table of {len(self)} rows was asked for rows {rows.min()} to {rows.max()}")
        parts = self._part_starts.searchsorted(rows, side="right") - 1
        return Picks(self._source, self.layout, parts, rows - self._part_starts.take(parts), self._open.hold(parts))

    def _chunks(self, rows: Array) -> list[Array]:
        """The rows a few at a time, if together they might hold too many parts. Otherwise nothing."""
        if len(rows) <= ROWS_AT_ONCE or len(self._source.rows) <= open_parts.MOST_OPEN // 2:
            return []
        return np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
