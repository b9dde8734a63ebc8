"""Finding what the corpus points at: the ids that are wanted of each file, and the rows that hold them.

An *item* is one wanted id of one file. Items are numbered through all files in turn.
"""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Columns, Strings, strings
from batchmill.errors import BadRow, InputError
from batchmill.kinds.region_text.decoding import CutShort, read_json
from batchmill.kinds.region_text.layouts import Layout, layout_of, read_boxes
from batchmill.kinds.region_text.needed_files import NONE, ROLES
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.keyed_rows import Excerpt, RowList

PROBED_ROWS = 8  # so many rows show a feature file's layout, or that it is unusable

ReadRow = Callable[[bytes], object]  # raises BadRow


# Which ids are wanted of each file


@shard("batchmill.kinds.region_text.wanted.list_wanted")
def list_wanted(out: Output, *, ids: Sequence[Blob], file_numbers: Sequence[Sequence[Sequence[int]]]) -> None:
    """Write `wanted N` with the sorted ids of file N, and `items N` with the three items of each row of span N."""
    spans = [blob.view() for blob in ids]
    bounds = np.cumsum([0, *(blob.rows for blob in ids)])
    items = np.full((bounds[-1], len(ROLES)), NONE, np.int32)
    first_item = 0
    for column, role in enumerate(ROLES):
        id_column = "question" if role == "answers" else "picture"
        row_ids = pyarrow.concat_arrays([span[id_column] for span in spans])
        files = _file_of_each_row(spans, file_numbers, column)
        files[pc.equal(row_ids, "").to_numpy(zero_copy_only=False)] = NONE  # a caption has no question id
        for rows in _indices_by_key(files):
            file = files[rows[0]]
            if file != NONE:
                used_ids = row_ids.take(rows)
                wanted = pc.unique(used_ids).sort()
                items[rows, column] = pc.index_in(used_ids, wanted).to_numpy() + first_item
                first_item += len(wanted)
                out.part(f"wanted {file}", {"id": wanted})
    for number, span_items in enumerate(np.split(items, bounds[1:-1])):
        out.part(f"items {number}", {"items": span_items})


def _file_of_each_row(spans: Sequence[Columns], file_numbers: Sequence[Sequence[Sequence[int]]], column: int) -> Array:
    files = []
    for span, numbers in zip(spans, file_numbers, strict=True):
        file_of_group = np.array(numbers, np.int32).reshape(-1, len(ROLES))[:, column]
        files.append(file_of_group[span["group"]])
    return np.concatenate(files)


def _indices_by_key(keys: Array) -> list[Array]:
    """For each distinct key, from the lowest, the indices at which it occurs."""
    if not len(keys):
        return []
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


# Which row holds each wanted id


class NotableRows(NamedTuple):
    """How many rows a note is about, and the first of them."""

    total: int
    line: int
    id: str


@dataclass(frozen=True, kw_only=True)
class FileFacts:
    unreadable_map: bool = False
    stale: int | None = None  # ids whose row is not the one that the id map gives
    aliases: NotableRows | None = None  # rows that only the id map leads to
    layout: Layout | None = None  # of a feature file that has rows
    cut: NotableRows | None = None  # rows that are cut short, and were passed over for a whole one
    missing: int  # wanted ids without a row
    first_id: list[str]  # of the file's first row, if it has one


@shard("batchmill.kinds.region_text.finding.find_rows")
def find_rows(out: Output, *, wanted: Blob, listed: RowList, id_map: InputFile | None, width: int | None) -> FileFacts:
    """Write the `rows` in use, in file order, and the `places` of the wanted ids among them.

    A row is found by its first column, and by the id map only where that leaves a doubt. A feature file has a `width`.
    """
    search = _RowSearch(wanted.view()["id"], listed)
    rows = search.rows
    entries = _read_id_map(id_map) if id_map else None
    stale, aliases = search.follow_map(entries) if entries else (None, None)

    layout = None
    read_row: ReadRow = read_json
    if width and len(rows["id"]):
        layout = search.layout()
        read_row = partial(read_boxes, layout=layout, width=width)
    cut = search.pass_over_cut_rows(read_row)

    chosen = search.chosen
    used = np.unique(chosen[chosen >= 0])
    if width and len(used) > PROBED_ROWS:
        search.refuse_if_all_bad(used[:PROBED_ROWS], read_row)
    out.part("rows", {name: rows[name][used] for name in ("line", "start", "size", "digest")})
    out.part("places", {"place": np.where(chosen >= 0, used.searchsorted(chosen), NONE)})
    return FileFacts(
        unreadable_map=id_map is not None and entries is None,
        stale=stale,
        aliases=aliases,
        layout=layout,
        cut=cut,
        missing=int((chosen < 0).sum()),
        first_id=rows["id"][:1].to_pylist(),
    )


class _IdMap(NamedTuple):
    ids: Strings
    rows: pyarrow.Array


class _MapFindings(NamedTuple):
    stale: int
    aliases: NotableRows | None


def _read_id_map(file: InputFile) -> _IdMap | None:
    try:
        entries = orjson.loads(file.read().removeprefix(codecs.BOM_UTF8))
        return _IdMap(strings(list(entries)), pyarrow.array(entries.values(), pyarrow.int64()))
    except (ValueError, TypeError, AttributeError, OverflowError):
        return None


class _RowSearch:
    """`chosen` has a row for each wanted id, or NONE. It starts as the last row that bears the id, and is refined."""

    def __init__(self, wanted: Strings, listed: RowList) -> None:
        self._wanted = wanted
        self._path = listed.file.path
        self.rows = listed.view()
        # For each row, which of the wanted ids its first column is.
        self._owner: Array = pc.index_in(self.rows["id"], wanted).fill_null(NONE).to_numpy()
        self._owned_rows = np.flatnonzero(self._owner >= 0)
        self.chosen = np.full(len(wanted), NONE)
        np.maximum.at(self.chosen, self._owner[self._owned_rows], self._owned_rows)

    def follow_map(self, id_map: _IdMap) -> _MapFindings:
        """Choose the map's row if it bears the id, or if no row does."""
        mapped = id_map.rows.take(pc.index_in(self._wanted, id_map.ids)).fill_null(NONE).to_numpy()
        ids = np.flatnonzero((mapped >= 0) & (mapped < len(self._owner)))  # those that the map gives an existing row
        targets = mapped[ids]
        agrees = self._owner[targets] == ids
        # A row that bears the id of another picture is that picture's, whatever the map says.
        bears_mapped_id = pc.is_in(self.rows["id"].take(targets), id_map.ids).to_numpy(zero_copy_only=False)
        is_taken = (self._owner[targets] >= 0) | bears_mapped_id
        is_alias = (self.chosen[ids] < 0) & ~is_taken
        is_followed = agrees | is_alias
        self.chosen[ids[is_followed]] = targets[is_followed]
        is_stale = (self.chosen != mapped) & (self.chosen >= 0)
        return _MapFindings(int(is_stale.sum()), self._notable(targets[is_alias]))

    def layout(self) -> Layout:
        try:
            return layout_of(Excerpt.of(self._path, self.rows, slice(PROBED_ROWS)))
        except BadRow as error:
            raise InputError(f"{self._path}, line {self.rows['line'][0]}: {error}") from None

    def pass_over_cut_rows(self, read_row: ReadRow) -> NotableRows | None:
        """Where an id has several rows and the chosen one is cut short, choose the last whole one."""
        owners = self._owner[self._owned_rows]
        repeated = self._owned_rows[np.bincount(owners)[owners] > 1]
        passed_over = []
        for indices in _indices_by_key(self._owner[repeated]):
            rivals = repeated[indices]
            owner = self._owner[rivals[0]]
            candidates = list(dict.fromkeys([self.chosen[owner], *rivals[::-1]]))
            for tried, row in enumerate(Excerpt.of(self._path, self.rows, candidates)):
                if not isinstance(_fault_of(read_row, row), CutShort):
                    self.chosen[owner] = candidates[tried]
                    passed_over += candidates[:tried]
                    break
        return self._notable(np.array(sorted(passed_over), np.int64))

    def refuse_if_all_bad(self, probed: Array, read_row: ReadRow) -> None:
        """A wrong feature size should not wait for terabytes to be decoded."""
        faults = [_fault_of(read_row, row) for row in Excerpt.of(self._path, self.rows, probed)]
        if all(faults):
            place = f"{self._path}, line {self.rows['line'][probed[0]]}"
            raise InputError(f"{place}: {faults[0]}. The next {len(probed) - 1} rows in use are bad too.")

    def _notable(self, rows: Array) -> NotableRows | None:
        if not len(rows):
            return None
        return NotableRows(len(rows), int(self.rows["line"][rows[0]]), self.rows["id"][rows[0]].as_py())


def _fault_of(read_row: ReadRow, row: bytes) -> BadRow | None:
    try:
        with np.errstate(all="ignore"):
            read_row(row)
    except BadRow as error:
        return error
    return None
