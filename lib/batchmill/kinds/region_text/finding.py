"""Finding the wanted ids' rows in one file: by their first column, and by the id map only where that leaves a doubt."""

import codecs
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Columns, Strings, strings
from batchmill.errors import BadRow, InputError
from batchmill.kinds.region_text.cells import CutShort, cells_of, json_cell
from batchmill.kinds.region_text.layouts import layout_of, read_boxes
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.keyed_rows import Excerpt, RowList

PROBED_ROWS = 8

Read = Callable[[bytes], object]  # raises BadRow


@shard("batchmill.kinds.region_text.finding.find_rows")
def find_rows(out: Output, *, wanted: Blob, listed: RowList, id_map: InputFile | None, width: int | None) -> Facts:
    """Writes the `rows` in use, in file order, and each id's place among them or -1. Feature files have a `width`."""
    ids, rows, path = wanted.view()["id"], listed.view(), listed.file.path
    owner = pc.index_in(rows["id"], ids).fill_null(-1).to_numpy()  # for each row, the id that its first column is
    chosen = np.full(len(ids), -1)
    np.maximum.at(chosen, owner[owner >= 0], np.flatnonzero(owner >= 0))
    facts = _follow_map(id_map, ids, rows, owner, chosen) if id_map else {}

    read: Read = lambda row: json_cell(cells_of(row))  # noqa: E731
    if width and len(owner):
        try:
            facts["layout"] = layout_of(Excerpt.of(path, rows, slice(PROBED_ROWS)))
        except BadRow as error:
            raise InputError(f"{path}, line {rows['line'][0]}: {error}") from None
        read = partial(read_boxes, layout=facts["layout"], width=width)
    facts |= _examples("cut", _pass_over_cut_rows(path, rows, owner, chosen, read), rows)
    used = np.unique(chosen[chosen >= 0])
    if width and len(used) > PROBED_ROWS:
        _refuse_unusable(path, rows, used[:PROBED_ROWS], read)
    out.part("rows", {name: rows[name][used] for name in ("line", "start", "size", "digest")})
    out.part("places", {"place": np.where(chosen >= 0, used.searchsorted(chosen), -1)})
    return facts | {"missing": int((chosen < 0).sum()), "first_id": rows["id"][:1].to_pylist()}


def _follow_map(id_map: InputFile, ids: Strings, rows: Columns, owner: Array, chosen: Array) -> Facts:
    """Changes `chosen`."""
    if (entries := _read_map(id_map)) is None:
        return {"unreadable_map": True}
    map_ids, map_rows = entries
    mapped = map_rows.take(pc.index_in(ids, map_ids)).fill_null(-1).to_numpy()
    pointing = np.flatnonzero((mapped >= 0) & (mapped < len(owner)))
    targets = mapped[pointing]
    agrees = owner[targets] == pointing
    # A row that bears the id of another picture is that picture's, whatever the map says.
    is_taken = (owner[targets] >= 0) | pc.is_in(rows["id"].take(targets), map_ids).to_numpy(zero_copy_only=False)
    is_alias = (chosen[pointing] < 0) & ~is_taken
    chosen[pointing[agrees | is_alias]] = targets[agrees | is_alias]
    stale = int(((chosen != mapped) & (chosen >= 0)).sum())
    return {"stale": stale} | _examples("aliases", targets[is_alias], rows)


def _read_map(id_map: InputFile) -> tuple[Strings, pyarrow.Array] | None:
    try:
        entries = orjson.loads(id_map.read().removeprefix(codecs.BOM_UTF8))
        return strings(list(entries)), pyarrow.array(entries.values(), pyarrow.int64())
    except (ValueError, TypeError, AttributeError, OverflowError):
        return None


def _pass_over_cut_rows(path: Path, rows: Columns, owner: Array, chosen: Array, read: Read) -> Array:
    """Where an id has several rows, change `chosen` to the last whole one if need be. Gives the rows passed over."""
    owned = np.flatnonzero(owner >= 0)
    shared = owned[np.bincount(owner[owned])[owner[owned]] > 1]
    shared = shared[owner[shared].argsort(kind="stable")]
    passed = []
    for group in np.split(shared, np.flatnonzero(np.diff(owner[shared])) + 1) if len(shared) else ():
        candidates = list(dict.fromkeys([chosen[owner[group[0]]], *group[::-1]]))
        for tried, row in enumerate(Excerpt.of(path, rows, candidates)):
            if not isinstance(_fault(read, row), CutShort):
                chosen[owner[group[0]]] = candidates[tried]
                passed += candidates[:tried]
                break
    return np.array(sorted(passed), np.int64)


def _refuse_unusable(path: Path, rows: Columns, first: Array, read: Read) -> None:
    """A wrong feature size should not wait for terabytes to be decoded."""
    faults = [_fault(read, row) for row in Excerpt.of(path, rows, first)]
    if all(faults):
        place = f"{path}, line {rows['line'][first[0]]}"
        raise InputError(f"{place}: {faults[0]}. The next {len(first) - 1} rows in use are bad too.")


def _fault(read: Read, row: bytes) -> BadRow | None:
    try:
        with np.errstate(all="ignore"):
            read(row)
    except BadRow as error:
        return error
    return None


def _examples(name: str, found: Array, rows: Columns) -> Facts:
    """How many rows, and the first one's line and id."""
    return {name: [len(found), int(rows["line"][found[0]]), rows["id"][found[0]].as_py()]} if len(found) else {}
