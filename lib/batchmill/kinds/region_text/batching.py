"""Joining each corpus row to its label, answer and features, and writing the tables of the rows that have them all.

`select` and `label_sizes` belong to the index step. They are here since they make the same join, only earlier.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.kind.fingerprints import fingerprints
from batchmill.kinds.region_text.decoding import Fault
from batchmill.kinds.region_text.indexing import ANSWER, LABEL, NONE, PICTURE, Role, describe_id
from batchmill.ops import either
from batchmill.pipeline.ledger import ORIGINS, REJECTS, Ledger, several_origins
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output, table_of

PART_SAMPLES = 1 << 19  # a part of links ends with the piece that brings it to this many
MAX_ID_CHARS = 100  # of a bad row's id


@dataclass(frozen=True)
class Piece:
    """The rows of one span of a corpus."""

    ids: Blob  # from `index_corpus`
    items: Blob  # from `list_wanted`


@dataclass(frozen=True)
class SearchedFile:
    """What `find_rows` wrote for a label, answer or feature file, and which of those rows are known to be bad."""

    role: Role
    written: str
    places: Blob
    rows: Blob
    faults: Sequence[Fault]


class PieceRange(NamedTuple):
    first: int
    stop: int


@dataclass(frozen=True)
class SelectionFacts:
    kept: int


@dataclass(frozen=True)
class LinkFacts(SelectionFacts):
    pictures: int
    questions: int
    without_b: int
    parts: list[PieceRange]  # for each part of links and of origins


@dataclass(frozen=True)
class TextFacts:
    with_bos: int  # texts that start with [CLS] of their own


@shard("batchmill.kinds.region_text.selection.select")
def select(out: Output, *, pieces: Sequence[Piece], files: Sequence[SearchedFile]) -> SelectionFacts:
    """Runs before any features are decoded, so that missing ones are reported in minutes, not hours."""
    join = _Join(files)
    kept = 0
    for number, piece in enumerate(pieces):
        sifted = join.sift(piece)
        sifted.ledger.write_rejects(out, f"{REJECTS} {number}")
        kept += len(sifted.items)
    return SelectionFacts(kept)


@shard("batchmill.kinds.region_text.selection.label_sizes")
def label_sizes(out: Output, *, items: Sequence[Blob], files: Sequence[SearchedFile], sizes: Sequence[Blob]) -> None:
    """Write, for each feature row, the height and width in its picture's label."""
    join = _Join(files)
    by_label = np.concatenate([np.zeros((0, 2), np.uint8), *(blob.view()["size"] for blob in sizes)])
    by_picture = np.zeros((join.feature_rows, 2), by_label.dtype)
    for blob in items:
        rows = join.row_of[blob.view()["items"][:, [LABEL, PICTURE]]]
        labels, pictures = rows[(rows >= 0).all(1)].T
        by_picture[pictures - join.text_rows] = by_label[labels]
    out.part("sizes", {"size": by_picture})


@shard("batchmill.kinds.region_text.links.link_shard")
def link_samples(
    out: Output,
    *,
    pieces: Sequence[Piece],
    files: Sequence[SearchedFile],
    label_tokens: Sequence[Blob],
    a_hashes: Sequence[Blob],
    b_hashes: Sequence[Blob],
) -> LinkFacts:
    """Write a split's links and questions, which `tables` describes, its origins, and which rows of a piece to keep.

    `a_hashes` has a blob for each piece, and `b_hashes` one for each of `label_tokens`.
    """
    join = _Join(files)
    items, lines, of_a = [], [], []  # of the kept rows, by piece
    for number, piece in enumerate(pieces):
        sifted = join.sift(piece)
        out.part(f"keep {number}", {"keep": sifted.keep})
        sifted.ledger.write_rejects(out, f"{REJECTS} {number}")
        items.append(sifted.items)
        lines.append(piece.ids.view()["line"][sifted.keep])
        of_a.append(a_hashes[number].view()[TEXT_HASH][sifted.keep])

    linker = _Linker(join, items)
    out.part("questions", {"sample": linker.questions})
    has_tokens = np.concatenate([np.zeros(0, bool), *(blob.view()["tokens"].lengths > 0 for blob in label_tokens)])
    of_b = np.concatenate([np.zeros(0, np.int64), *(blob.view()[TEXT_HASH] for blob in b_hashes)])

    parts = list(_cut_into_parts([len(piece_items) for piece_items in items]))
    kept = without_b = 0
    for number, (first, stop) in enumerate(parts):
        part_items = np.concatenate(items[first:stop])
        links = linker.links(part_items, first_sample=kept)
        out.part(f"links {number}", links)
        hashes = fingerprints([np.concatenate(of_a[first:stop]), of_b[links["b"]]], len(part_items))
        out.part(f"{ORIGINS} {number}", {**_origins(join, part_items, lines[first:stop]), TEXT_HASH: hashes})
        kept += len(part_items)
        without_b += int((~has_tokens[links["b"]]).sum())
    return LinkFacts(kept, linker.count_pictures(), len(linker.questions), without_b, parts)


@shard("batchmill.kinds.region_text.texts.batch_corpus")
def batch_corpus(out: Output, *, ids: Blob, tokens: Blob, keep: Blob, most_tokens: int, cls_id: int) -> TextFacts:
    """Write a part of the split's own table."""
    kept = np.flatnonzero(keep.view()["keep"])
    texts = tokens.view()["tokens"].take(kept)
    out.part("rows", {"img_id": ids.view()["img_id"].take(kept), **_truncated(texts, most_tokens, out.device)})
    return TextFacts(with_bos=int(texts.starts_with(cls_id).sum()))


@shard("batchmill.kinds.region_text.texts.batch_labels")
def batch_labels(out: Output, *, sizes: Blob, tokens: Blob, most_tokens: int) -> None:
    """Write a part of the label table."""
    out.part("rows", {**sizes.view(), **_truncated(tokens.read()["tokens"], most_tokens, out.device)})


class _Sifted(NamedTuple):
    keep: Array  # for each row of the piece
    items: Array  # [kept rows, 3]
    ledger: Ledger  # of the other rows


class _Join:
    """From items to the rows in use, which are numbered through all files in turn: labels, answers, then features.

    The arrays have one entry more, at their end, so that indexing them with NONE is safe.
    """

    def __init__(self, files: Sequence[SearchedFile]) -> None:
        self._files = files
        self._first_items = np.cumsum([0, *(file.places.rows for file in files)])
        self.text_rows = sum(file.rows.rows for file in files if file.role != "features")
        self.feature_rows = sum(file.rows.rows for file in files if file.role == "features")

        rows, lines = [], []
        self._causes: dict[int, str] = {}  # by bad row
        first_row = 0
        for file in files:
            places = file.places.view()["place"].astype(np.int32)
            rows.append(np.where(places < 0, NONE, places + first_row))
            lines.append(file.rows.view()["line"])
            self._causes.update((first_row + fault.row, fault.cause) for fault in file.faults)
            first_row += file.rows.rows
        self.row_of = np.concatenate([*rows, np.array([NONE], np.int32)])  # by item
        self.line_of = np.concatenate([*lines, np.zeros(1, np.uint8)])  # by row
        self._is_bad = np.zeros(len(self.line_of), bool)  # by row; a missing one is bad
        self._is_bad[[*self._causes, NONE]] = True

    def file_of(self, items: Array) -> Array:
        return self._first_items.searchsorted(items, side="right") - 1

    def sift(self, piece: Piece) -> _Sifted:
        """Keep the corpus rows whose items all have a sound row."""
        items = piece.items.view()["items"].astype(np.int32)
        keep = ~(self._is_bad[self.row_of[items]] & (items >= 0)).any(1)
        bad = np.flatnonzero(~keep)
        ids = table_of([piece.ids]).take(bad)
        ledger = Ledger()
        for index, row_items in enumerate(items[bad]):
            cause = self._cause(row_items, ids, index)
            ledger.reject(number=int(ids["line"][index]), cause=cause, row_id=ids["img_id"][index][:MAX_ID_CHARS])
        return _Sifted(keep, items[keep], ledger)

    def _cause(self, items: Array, ids: Columns, index: int) -> str:
        """What is wrong with the corpus row that has these items, and lies at `index` of `ids`."""
        rows = self.row_of[items]
        # Missing features are named first. Bad ones come last, as they may be bad only for lack of the label's size.
        order = (PICTURE, LABEL, ANSWER) if rows[PICTURE] == NONE else (LABEL, ANSWER, PICTURE)
        column = next(column for column in order if items[column] >= 0 and self._is_bad[rows[column]])
        row = rows[column]
        file = self._files[int(self.file_of(items[column]))]
        id_column = "question" if column == ANSWER else "picture"
        subject = describe_id(file.role, ids[id_column][index])
        if row != NONE:
            return f"{file.written}, line {self.line_of[row]}, {subject}: {self._causes[row]}"
        cause = f"{subject} is missing from {file.written}"
        if column != ANSWER and ids["has_spare_parts"][index]:
            cause += "; picture ids cannot contain `_`"
        return cause


class _Linker:
    """Makes the links of a split's samples, a part at a time. `tables` describes their columns."""

    def __init__(self, join: _Join, items_by_piece: Sequence[Array]) -> None:
        self._join = join
        pictures = np.concatenate([items[:, PICTURE] for items in items_by_piece])
        self._by_picture = pictures.argsort(kind="stable").astype(np.int32)
        self._run_lengths = np.bincount(pictures).astype(np.int32)
        self._run_starts = self._run_lengths.cumsum(dtype=np.int32) - self._run_lengths
        self.questions = np.flatnonzero(np.concatenate([items[:, ANSWER] >= 0 for items in items_by_piece]))

    def count_pictures(self) -> int:
        return int(np.count_nonzero(self._run_lengths))

    def links(self, items: Array, first_sample: int) -> Columns:
        samples = np.arange(first_sample, first_sample + len(items))
        rows = self._join.row_of[items]
        is_question = items[:, ANSWER] >= 0
        return {
            "features": rows[:, PICTURE] - self._join.text_rows,
            "label": rows[:, LABEL],
            "b": np.where(is_question, rows[:, ANSWER], rows[:, LABEL]),
            "question": np.where(is_question, self.questions.searchsorted(samples), NONE),
            "run_start": self._run_starts[items[:, PICTURE]],
            "run_length": self._run_lengths[items[:, PICTURE]],
            "by_picture": self._by_picture[samples],
        }


def _cut_into_parts(samples_by_piece: Sequence[int]) -> Iterator[PieceRange]:
    first = filled = 0
    for stop, samples in enumerate(samples_by_piece, 1):
        filled += samples
        if filled >= PART_SAMPLES:
            yield PieceRange(first, stop)
            first, filled = stop, 0
    if filled:
        yield PieceRange(first, len(samples_by_piece))


def _origins(join: _Join, items: Array, lines_by_piece: Sequence[Array]) -> Columns:
    """Each sample's corpus row, features, label and any answer. The sources are these pieces, and then all files."""
    items = items[:, [PICTURE, LABEL, ANSWER]]
    piece_count = len(lines_by_piece)
    pieces = np.arange(piece_count).repeat([len(lines) for lines in lines_by_piece])
    sources = np.column_stack([pieces, join.file_of(items) + piece_count])
    numbers = np.column_stack([np.concatenate(lines_by_piece), join.line_of[join.row_of[items]]])
    is_present = np.column_stack([pieces, items]) >= 0
    return several_origins(sources[is_present], numbers[is_present], is_present.sum(1))


def _truncated(tokens: Ragged, most_tokens: int, device: str) -> Columns:
    rows = either.placed({"tokens": tokens}, either.device_named(device))
    starts = either.offsets_of(rows["tokens.lengths"])[:-1]
    lengths = rows["tokens.lengths"].clip(max=most_tokens)
    kept = either.runs(starts, lengths, int(lengths.sum()))
    return either.fetched({"tokens": rows["tokens"][kept], "tokens.lengths": lengths})
