"""A split's tables in a preprocessed HDF5 file: their shapes, and their rows in slices."""

import math
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.errors import InputError, counted
from batchmill.kinds.visual_dialog.pieces import write_piece
from batchmill.kinds.visual_dialog.recipe import MAX_WIDTH
from batchmill.kinds.visual_dialog.tables import ROUNDS, TEXTS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.hdf5 import Tables, open_tables
from batchmill.sources.inputs import InputFile

POOL_SLICE = 1 << 16
# Letters stand for sizes, and N and M for the same in all tables.
SHAPES: dict[str, tuple[int | str, ...]] = {
    **dict.fromkeys(["ques", "ans"], ("N", ROUNDS, "L")),
    **dict.fromkeys(["ques_length", "ans_length", "ans_index"], ("N", ROUNDS)),
    **dict.fromkeys(["cap_length", "img_pos", "num_rounds"], ("N",)),
    **{"cap": ("N", "L"), "opt": ("N", ROUNDS, "K"), "opt_list": ("M", "L"), "opt_length": ("M",)},
}
COMPANIONS = {name: [f"{name}_length"] for name in TEXTS} | {"opt": ["opt_list", "opt_length"]}


@dataclass(frozen=True)
class Layout:
    split: str
    shapes: dict[str, tuple[int, ...]]  # of the tables in use
    dialogs: int

    @property
    def dialog_bytes(self) -> int:
        return 4 * sum(math.prod(shape[1:]) for name, shape in self.shapes.items() if SHAPES[name][0] == "N")


@dataclass(frozen=True)
class Words:
    count: int
    file_name: str


def read_layout(file: InputFile, split: str) -> Layout:
    with open_tables(file) as tables:
        groups = [name for name in COMPANIONS if f"{name}_{split}" in tables]
        if not groups:
            raise InputError(f"{file.path} has no split `{split}`; {_splits_in(tables)}")
        optional = [name for name in ("ans_index", "img_pos", "num_rounds") if f"{name}_{split}" in tables]
        names = [*(name for group in groups for name in (group, *COMPANIONS[group])), *optional]
        shapes = {name: tables.integers(f"{name}_{split}").shape for name in names}
    firsts: dict[int | str, str] = {}
    for name, shape in shapes.items():
        wanted, place = SHAPES[name], f"{file.path}: `{name}_{split}`"
        if len(shape) != len(wanted) or (ROUNDS in wanted and shape[1] != ROUNDS):
            raise InputError(f"{place} has the shape {list(shape)}, not [{', '.join(map(str, wanted))}]")
        if not all(0 < size <= MAX_WIDTH for size in shape[1:]):
            raise InputError(f"{place} has the shape {list(shape)}; a width can be 1 to {MAX_WIDTH:,}")
        if shape[0] != (rows := shapes[first := firsts.setdefault(wanted[0], name)][0]):
            raise InputError(f"{place} has {counted(shape[0], 'row')}, and `{first}_{split}` has {rows:,}")
    if not (dialogs := shapes[groups[0]][0]):
        raise InputError(f"split `{split}` is empty: `{groups[0]}_{split}` in {file.path} has no rows")
    return Layout(split, shapes, dialogs)


def _splits_in(tables: Tables) -> str:
    prefixes = [f"{name}_" for name in sorted(SHAPES, key=len, reverse=True)]
    matched = ((name, next((start for start in prefixes if name.startswith(start)), "")) for name in tables.names)
    splits = sorted({name.removeprefix(start) for name, start in matched if start})
    return f"it has {', '.join(f'`{name}`' for name in splits[:20])}" if splits else "it has no tables of dialogs"


class _Slice:
    """Rows of the tables, and the first fault of each."""

    def __init__(self, tables: Tables, layout: Layout, rows: slice) -> None:
        self._tables, self._layout, self._rows = tables, layout, rows
        self.faults: dict[int, str] = {}

    def numbers(self, name: str, low: int, high: int, limit: str = "") -> Array:
        return self._within(name, self._read(name), low, high, limit or f"outside {low}..{high}")

    def texts(self, name: str, table: str, words: Words) -> Columns:
        width = self._layout.shapes[table][-1]
        lengths = self.numbers(f"{name}_length", 0, width, f"and `{table}_{self._layout.split}` is {width} wide")
        tokens = self._read(table)
        tokens *= np.arange(width, dtype=np.int16) < lengths.astype(np.int16)[..., None]
        beyond = f"a token id beyond the {counted(words.count, 'word')} of {words.file_name}"
        return {name: self._within(table, tokens, 0, words.count, beyond), f"{name}_len": lengths}

    def _read(self, name: str) -> Array:
        values: Array = self._tables.integers(f"{name}_{self._layout.split}")[self._rows]
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def _within(self, name: str, values: Array, low: int, high: int, limit: str) -> Array:
        if int(values.min()) < low or int(values.max()) > high:
            outside = (values < low) | (values > high)
            for row in np.flatnonzero(outside.reshape(len(values), -1).any(1)).tolist():
                first = np.unravel_index(outside[row].argmax(), values.shape[1:])
                where = f" in round {first[0]}" if ROUNDS in SHAPES[name] else ""
                self.faults.setdefault(row, f"`{name}_{self._layout.split}` holds {values[row][first]}{where}, {limit}")
            values[outside] = low
        return values


@shard("batchmill.kinds.visual_dialog.preprocessed.read_dialogs")
def read_dialogs(out: Output, *, file: InputFile, layout: Layout, words: Words, start: int, stop: int) -> Facts:
    shapes, tokens, options = layout.shapes, dict[str, Array](), None
    columns = {"num_rounds": np.full(stop - start, ROUNDS), "ans_id": np.full((stop - start, ROUNDS), -1)}
    with open_tables(file) as tables:
        rows = _Slice(tables, layout, slice(start, stop))
        for name in (texts := [name for name in TEXTS if name in shapes]):
            tokens |= rows.texts(name, name, words)
        if "opt" in shapes:
            options = rows.numbers("opt", 1, shapes["opt_list"][0])
            options -= 1
        if "ans_index" in shapes:
            most = shapes["opt"][2] if "opt" in shapes else MAX_WIDTH
            columns["ans_id"] = rows.numbers("ans_index", 0, most).astype(np.int64) - 1
        if "num_rounds" in shapes:
            columns["num_rounds"] = rows.numbers("num_rounds", 0, ROUNDS)
    kept, facts = write_piece(out, columns, options, rows.faults)
    out.part(
        "tokens", {name: column[kept] if rows.faults else column for name, column in tokens.items()} or {"number": kept}
    )
    return facts | {"texts": texts}


@shard("batchmill.kinds.visual_dialog.preprocessed.read_pool")
def read_pool(out: Output, *, file: InputFile, layout: Layout, words: Words) -> Facts:
    if "opt" not in layout.shapes:
        return {}
    count, width = layout.shapes["opt_list"]
    pool = {"opt": np.empty((count, width), np.min_scalar_type(words.count)), "opt_len": np.empty(count, np.int16)}
    with open_tables(file) as tables:
        for start in range(0, count, POOL_SLICE):
            rows = _Slice(tables, layout, cut := slice(start, start + POOL_SLICE))
            for name, column in rows.texts("opt", "opt_list", words).items():
                pool[name][cut] = column
            if rows.faults:
                raise InputError(f"{file.path}, pool row {start + min(rows.faults)}: {rows.faults[min(rows.faults)]}")
    out.part("pool", pool)
    return {}
