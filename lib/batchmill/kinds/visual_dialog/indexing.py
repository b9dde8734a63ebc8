"""The index step: a split's dialogs, from a raw file's parts or from preprocessed HDF5, as checked pieces.

A piece is a run of dialogs that one shard reads. In either format it has these parts:

    dialogs  the sound dialogs: `number` (from the piece's start), `num_rounds`, `ans_id` and, if the split has
             options, `true_option` (a row of the pool)
    options  their options, as rows of the pool, if the split has any
    rejects  the bad dialogs
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.errors import InputError, counted
from batchmill.kinds.visual_dialog.recipe import MAX_WIDTH, Split
from batchmill.kinds.visual_dialog.tables import ROUNDS, TEXTS
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.hdf5 import Tables, open_tables
from batchmill.sources.inputs import InputFile

NO_IMAGE_ID = -1
NAMES_IN_MESSAGE = 20  # of a file's tables or splits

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
class PieceFacts:
    count: int  # dialogs, with the bad ones
    options: int  # in each round, or 0


@dataclass(frozen=True)
class TextFacts:
    texts: list[str]  # those of `TEXTS` that the split has


@dataclass(frozen=True)
class PreprocessedFacts(TextFacts, PieceFacts):
    """A piece of HDF5 comes with its tokens."""


# From a raw file's parts


@dataclass(frozen=True)
class Cut:
    """The rows that a split takes from one of a raw file's parts of dialogs."""

    part: int
    start: int
    stop: int


def cuts_of(name: str, split: Split, parts: Sequence[Blob]) -> list[Cut]:
    """A cut for each part that the split's `rows` touch."""
    total = sum(part.rows for part in parts)
    start, stop = split.rows or (0, total)
    cuts, first = [], 0
    for number, part in enumerate(parts):
        if start < first + part.rows and first < stop:
            cuts.append(Cut(number, max(start - first, 0), min(stop - first, part.rows)))
        first += part.rows
    if not cuts:
        late_start = f", and `rows` starts at {start:,}" if start else ""
        raise InputError(f"split `{name}` is empty: {split.dialogs} has {counted(total, 'dialog')}{late_start}")
    return cuts


def first_option_count(parts: Sequence[Blob], cuts: Sequence[Cut]) -> int:
    """The first round that has options sets their number for the split. It is 0 if no round has any."""
    for cut in cuts:
        counts = parts[cut.part].view()["option_count"][cut.start : cut.stop]
        given = counts[counts > 0]
        if len(given):
            return int(given[0])
    return 0


@shard("batchmill.kinds.visual_dialog.raw_dialogs.select_dialogs")
def select_dialogs(
    out: Output, *, dialogs: Blob, options: Blob, start: int, stop: int, option_count: int
) -> PieceFacts:
    """This piece also has `image_id`, and the positions of its texts in the file's pools and in its captions."""
    rows = {name: column[start:stop] for name, column in dialogs.view().items()}
    faults = {row: fault for row, fault in enumerate(rows["fault"].to_pylist()) if fault}
    counts = rows["option_count"]
    for row, turn in np.argwhere((counts > 0) & (counts != option_count)).tolist():
        faults.setdefault(row, f"round {turn} has {counted(int(counts[row, turn]), 'option')}, not {option_count}")

    table = None
    if option_count:
        table = _option_table(options.view()["options"].between(start, stop).values, counts, option_count)
    columns = {name: rows[name] for name in ("image_id", "num_rounds", "question", "answer")}
    columns |= {"ans_id": rows["gt_index"], "caption": np.arange(start, stop)}
    return _write_piece(out, columns, table, faults)


def _option_table(options: Array, counts: Array, option_count: int) -> Array:
    """[dialogs, rounds, options], from all options in one run. A round with another count gets the pool's row 0."""
    round_fits = counts == option_count
    option_fits = round_fits.ravel().repeat(counts.ravel())
    table = np.zeros((len(counts), ROUNDS, option_count), options.dtype)
    table[round_fits] = options[option_fits].reshape(-1, option_count)
    return table


# From preprocessed HDF5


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

    piece = _write_piece(out, columns, options, reader.faults)
    kept = _sound_rows(count, reader.faults)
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


# Both formats


def _write_piece(out: Output, columns: Columns, options: Array | None, faults: Mapping[int, str]) -> PieceFacts:
    """Leave out the rows that have a fault. `columns` has `num_rounds` and `ans_id` at least."""
    count = len(columns["num_rounds"])
    kept = _sound_rows(count, faults)
    dialogs = {name: column[kept] for name, column in columns.items()}
    dialogs["number"] = kept
    if options is not None:
        kept_options = options[kept] if faults else options  # they are large, so avoid a needless copy
        out.part("options", {"opt": kept_options})
        true_places = dialogs["ans_id"].clip(0)[..., None]
        dialogs["true_option"] = np.take_along_axis(kept_options, true_places, 2)[..., 0]
    out.part("dialogs", dialogs)

    image_ids = columns.get("image_id", np.full(count, NO_IMAGE_ID))
    ledger = Ledger()
    for row in sorted(faults):
        ledger.reject(number=row, cause=faults[row], row_id=image_label(image_ids[row]))
    ledger.write_rejects(out)
    return PieceFacts(count, options=0 if options is None else options.shape[2])


def _sound_rows(count: int, faults: Mapping[int, str]) -> Array:
    return np.delete(np.arange(count), list(faults))


def image_label(image_id: int) -> str:
    """What a bad dialog is called in messages."""
    return f"image {image_id}" if image_id >= 0 else ""
