"""Joining each corpus row to its label, answer and features, and leaving out the rows that lack a sound one.

The batch step makes the same join again, once the features are decoded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.kinds.region_text.needed_files import ANSWER, LABEL, NONE, PICTURE, Role
from batchmill.kinds.region_text.notes import describe_id
from batchmill.pipeline.ledger import REJECTS, Fault, Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output, table_of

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


@dataclass(frozen=True)
class SelectionFacts:
    kept: int


@shard("batchmill.kinds.region_text.selection.select")
def select(out: Output, *, pieces: Sequence[Piece], files: Sequence[SearchedFile]) -> SelectionFacts:
    """Runs before any features are decoded, so that missing ones are reported in minutes, not hours."""
    join = Join(files)
    kept = 0
    for number, piece in enumerate(pieces):
        sifted = join.sift(piece)
        sifted.ledger.write_rejects(out, f"{REJECTS} {number}")
        kept += len(sifted.items)
    return SelectionFacts(kept)


@shard("batchmill.kinds.region_text.selection.label_sizes")
def label_sizes(out: Output, *, items: Sequence[Blob], files: Sequence[SearchedFile], sizes: Sequence[Blob]) -> None:
    """Write, for each feature row, the height and width in its picture's label."""
    join = Join(files)
    by_label = np.concatenate([np.zeros((0, 2), np.uint8), *(blob.view()["size"] for blob in sizes)])
    by_picture = np.zeros((join.feature_rows, 2), by_label.dtype)
    for blob in items:
        rows = join.row_of[blob.view()["items"][:, [LABEL, PICTURE]]]
        labels, pictures = rows[(rows >= 0).all(1)].T
        by_picture[pictures - join.text_rows] = by_label[labels]
    out.part("sizes", {"size": by_picture})


class Sifted(NamedTuple):
    keep: Array  # for each row of the piece
    items: Array  # [kept rows, 3]
    ledger: Ledger  # of the other rows


class Join:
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

    def sift(self, piece: Piece) -> Sifted:
        """Keep the corpus rows whose items all have a sound row."""
        items = piece.items.view()["items"].astype(np.int32)
        keep = ~(self._is_bad[self.row_of[items]] & (items >= 0)).any(1)
        bad = np.flatnonzero(~keep)
        ids = table_of([piece.ids]).take(bad)
        ledger = Ledger()
        for index, row_items in enumerate(items[bad]):
            cause = self._cause(row_items, ids, index)
            ledger.reject(number=int(ids["line"][index]), cause=cause, row_id=ids["img_id"][index][:MAX_ID_CHARS])
        return Sifted(keep, items[keep], ledger)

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
