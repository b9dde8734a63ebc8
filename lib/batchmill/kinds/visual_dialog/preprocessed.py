"""The index step for visdial-rl's preprocessed HDF5: its tables, checked and cut into the pieces of `indexing`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.errors import InputError, counted
from batchmill.kinds.visual_dialog.indexing import NAMES_IN_MESSAGE, PieceFacts, TextFacts, sound_rows, write_piece
from batchmill.kinds.visual_dialog.recipe import MAX_WIDTH
from batchmill.kinds.visual_dialog.tables import ROUNDS, TEXTS
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.hdf5 import Tables, open_tables
from batchmill.sources.inputs import InputFile

PIECE_BYTES = 16 << 20  # of HDF5
TOKEN_BYTES = 4  # as preprocessed files usually store them
POOL_SLICE = 1 << 16  # rows of the pool that are read at once

# The tables of preprocessed HDF5. A letter stands for any size, but N (dialogs) and M (the pool) agree in all tables.
SHAPES: dict[str, tuple[int | str, ...]] = {
    "ques": ("N", ROUNDS, "L"),
    "ques_length": ("N", ROUNDS),
    "ans": ("N", ROUNDS, "L"),
    "ans_length": ("N", ROUNDS),
    "cap": ("N", "L"),
    "cap_length": ("N",),
    "opt": ("N", ROUNDS, "K"),
    "opt_list": ("M", "L"),
    "opt_length": ("M",),
    "ans_index": ("N", ROUNDS),
    "img_pos": ("N",),
    "num_rounds": ("N",),
}
# A split needs one of these main tables at least, and each that it has needs its companions.
COMPANIONS = {"ques": ["ques_length"], "ans": ["ans_length"], "cap": ["cap_length"], "opt": ["opt_list", "opt_length"]}
OPTIONAL_TABLES = ("ans_index", "img_pos", "num_rounds")


@dataclass(frozen=True)
class PreprocessedFacts(TextFacts, PieceFacts):
    """A piece of HDF5 comes with its tokens."""


@dataclass(frozen=True)
class Layout:
    """What a file has for one split."""

    split: str
    shapes: dict[str, tuple[int, ...]]  # of the tables in use, by their names without the split
    dialogs: int

    def pieces(self) -> list[range]:
        values_per_dialog = sum(math.prod(shape[1:]) for name, shape in self.shapes.items() if SHAPES[name][0] == "N")
        size = PIECE_BYTES // (TOKEN_BYTES * values_per_dialog) + 1
        return [range(start, min(start + size, self.dialogs)) for start in range(0, self.dialogs, size)]


@dataclass(frozen=True)
class Words:
    """The vocabulary that token ids are checked against."""

    count: int
    file_name: str  # for the causes of bad rows


def read_layout(file: InputFile, split: str) -> Layout:
    with open_tables(file) as tables:
        names = _tables_in_use(tables, split)
        shapes = {name: tables.integers(f"{name}_{split}").shape for name in names}
    _check_shapes(file, split, shapes)
    dialogs = shapes[names[0]][0]
    if not dialogs:
        raise InputError(f"split `{split}` is empty: `{names[0]}_{split}` in {file.path} has no rows")
    return Layout(split, shapes, dialogs)


def _tables_in_use(tables: Tables, split: str) -> list[str]:
    names = []
    for main, companions in COMPANIONS.items():
        if f"{main}_{split}" in tables:
            names += [main, *companions]
    if not names:
        listed = ", ".join(f"`{name}`" for name in _splits_in(tables)[:NAMES_IN_MESSAGE])
        raise InputError(f"{tables.path} has no split `{split}`; it has {listed or 'no tables of dialogs'}")
    return names + [name for name in OPTIONAL_TABLES if f"{name}_{split}" in tables]


def _splits_in(tables: Tables) -> list[str]:
    # Longest first, or `ques_length_val` would be the table `ques` of a split `length_val`.
    prefixes = [f"{name}_" for name in sorted(SHAPES, key=len, reverse=True)]
    splits = set()
    for name in tables.names:
        if matches := [prefix for prefix in prefixes if name.startswith(prefix)]:
            splits.add(name.removeprefix(matches[0]))
    return sorted(splits)


def _check_shapes(file: InputFile, split: str, shapes: Mapping[str, tuple[int, ...]]) -> None:
    first_with: dict[int | str, str] = {}  # the first table with N rows, and the first with M
    for name, shape in shapes.items():
        wanted = SHAPES[name]
        place = f"{file.path}: `{name}_{split}`"
        if len(shape) != len(wanted) or (ROUNDS in wanted and shape[1] != ROUNDS):
            raise InputError(f"{place} has the shape {list(shape)}, not [{', '.join(map(str, wanted))}]")
        if not all(0 < size <= MAX_WIDTH for size in shape[1:]):
            raise InputError(f"{place} has the shape {list(shape)}; a width can be 1 to {MAX_WIDTH:,}")
        first = first_with.setdefault(wanted[0], name)
        if shape[0] != shapes[first][0]:
            raise InputError(f"{place} has {counted(shape[0], 'row')}, and `{first}_{split}` has {shapes[first][0]:,}")


@shard("batchmill.kinds.visual_dialog.preprocessed.read_dialogs")
def read_dialogs(
    out: Output, *, file: InputFile, layout: Layout, words: Words, start: int, stop: int
) -> PreprocessedFacts:
    """A piece, and its part `tokens`. The file counts options from 1, and the piece counts them from 0."""
    shapes = layout.shapes
    count = stop - start
    texts = [name for name in TEXTS if name in shapes]
    tokens: dict[str, Array] = {}
    options = None
    columns = {"num_rounds": np.full(count, ROUNDS), "ans_id": np.full((count, ROUNDS), -1)}
    with open_tables(file) as tables:
        reader = _SliceReader(tables, layout, slice(start, stop))
        for name in texts:
            tokens |= reader.texts(name, table=name, words=words)
        if "opt" in shapes:
            options = reader.numbers("opt", 1, shapes["opt_list"][0])
            options -= 1
        if "ans_index" in shapes:
            option_count = shapes["opt"][2] if "opt" in shapes else MAX_WIDTH
            columns["ans_id"] = reader.numbers("ans_index", 0, option_count).astype(np.int64) - 1
        if "num_rounds" in shapes:
            columns["num_rounds"] = reader.numbers("num_rounds", 0, ROUNDS)

    piece = write_piece(out, columns, options, reader.faults)
    kept = sound_rows(count, reader.faults)
    if reader.faults:
        tokens = {name: column[kept] for name, column in tokens.items()}
    out.part("tokens", tokens or {"number": kept})  # a split without texts still needs a column to have rows
    return PreprocessedFacts(count=piece.count, options=piece.options, texts=texts)


@shard("batchmill.kinds.visual_dialog.preprocessed.read_pool")
def read_pool(out: Output, *, file: InputFile, layout: Layout, words: Words) -> None:
    if "opt" not in layout.shapes:
        return
    count, width = layout.shapes["opt_list"]
    pool = {"opt": np.empty((count, width), np.min_scalar_type(words.count)), "opt_len": np.empty(count, np.int16)}
    with open_tables(file) as tables:
        for start in range(0, count, POOL_SLICE):
            rows = slice(start, start + POOL_SLICE)
            reader = _SliceReader(tables, layout, rows)
            for name, column in reader.texts("opt", table="opt_list", words=words).items():
                pool[name][rows] = column
            if reader.faults:
                row = min(reader.faults)
                raise InputError(f"{file.path}, pool row {start + row}: {reader.faults[row]}")
    out.part("pool", pool)


class _SliceReader:
    """Reads the same rows of several tables, and notes the first value out of range in each row."""

    def __init__(self, tables: Tables, layout: Layout, rows: slice) -> None:
        self.faults: dict[int, str] = {}  # by row, from the slice's start
        self._tables = tables
        self._layout = layout
        self._rows = rows

    def numbers(self, table: str, low: int, high: int) -> Array:
        return self._checked(table, self._read(table), low, high, f"outside {low}..{high}")

    def texts(self, name: str, table: str, words: Words) -> Columns:
        """The columns `<name>` and `<name>_len`."""
        width = self._layout.shapes[table][-1]
        too_long = f"and `{table}_{self._layout.split}` is {width} wide"
        lengths = self._checked(f"{name}_length", self._read(f"{name}_length"), 0, width, too_long)
        tokens = self._read(table)
        # Clear what lies past each length. Multiplying by a narrow mask is the quick way.
        tokens *= np.arange(width, dtype=np.int16) < lengths.astype(np.int16)[..., None]
        unknown = f"a token id beyond the {counted(words.count, 'word')} of {words.file_name}"
        return {name: self._checked(table, tokens, 0, words.count, unknown), f"{name}_len": lengths}

    def _read(self, table: str) -> Array:
        values: Array = self._tables.integers(f"{table}_{self._layout.split}")[self._rows]
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def _checked(self, table: str, values: Array, low: int, high: int, complaint: str) -> Array:
        """A value out of range becomes `low`, so that its row does no harm until it is left out."""
        if low <= int(values.min()) and int(values.max()) <= high:
            return values
        outside = (values < low) | (values > high)
        for row in np.flatnonzero(outside.reshape(len(values), -1).any(1)).tolist():
            first = np.unravel_index(outside[row].argmax(), values.shape[1:])
            where = f" in round {first[0]}" if ROUNDS in SHAPES[table] else ""
            fault = f"`{table}_{self._layout.split}` holds {values[row][first]}{where}, {complaint}"
            self.faults.setdefault(row, fault)
        values[outside] = low
        return values
