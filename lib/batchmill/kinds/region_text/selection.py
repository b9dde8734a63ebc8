"""Which corpus rows have a sound label, answer and picture, and why the others do not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Array, Columns
from batchmill.errors import quoted
from batchmill.kinds.region_text.needed_files import NOUNS, ROLES, Role
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output, table_of

LABEL, ANSWER, PICTURE = range(len(ROLES))


@dataclass(frozen=True)
class Found:
    """What is known of one file's rows in use."""

    role: Role
    written: str
    places: Blob
    rows: Blob
    faults: Sequence[tuple[int, str]]


@dataclass(frozen=True)
class CorpusShard:
    """One shard of a corpus."""

    ids: Blob
    items: Blob


class Lookup:
    """From items to rows, numbered through all files in turn. The last entry of an array stands for "none"."""

    def __init__(self, files: Sequence[Found]) -> None:
        self._files = files
        self._first_items = np.cumsum([0, *(file.places.rows for file in files)])
        firsts = np.cumsum([0, *(file.rows.rows for file in files)]).tolist()
        places = (file.places.view()["place"].astype(np.int32) for file in files)
        rows = [np.where(place < 0, -1, place + first) for place, first in zip(places, firsts, strict=False)]
        self.row_of = np.concatenate([*rows, np.array([-1], np.int32)])
        self.line_of = np.concatenate([*(file.rows.view()["line"] for file in files), np.zeros(1, np.uint8)])
        self.text_rows = sum(file.rows.rows for file in files if file.role != "features")
        self._faults = {
            first + row: cause for file, first in zip(files, firsts, strict=False) for row, cause in file.faults
        }
        self._is_bad = np.zeros(firsts[-1] + 1, bool)
        self._is_bad[[*self._faults, -1]] = True

    def file_of(self, items: Array) -> Array:
        return self._first_items.searchsorted(items, side="right") - 1

    def sift(self, piece: CorpusShard) -> tuple[Array, Array, Columns]:
        """Whether each row is kept, the kept rows' items, and the rejects."""
        items = piece.items.view()["items"].astype(np.int32)
        keep = ~(self._is_bad[self.row_of[items]] & (items >= 0)).any(1)
        return keep, items[keep], reject_columns(list(self._rejects(piece, items, np.flatnonzero(~keep))))

    def _rejects(self, piece: CorpusShard, items: Array, bad: Array) -> Iterator[tuple[int, int, str, str]]:
        ids = table_of([piece.ids]).take(bad)
        for index, own in enumerate(items[bad]):
            rows = self.row_of[own]
            # A bad label comes before bad features, which may be bad only for the lack of its size.
            columns = [c for c in (PICTURE, LABEL, ANSWER) if own[c] >= 0 and self._is_bad[rows[c]]]
            column = min(columns, key=lambda c: c == PICTURE and rows[c] >= 0)
            file = self._files[int(self.file_of(own[column]))]
            what = named(file.role, ids["question" if column == ANSWER else "picture"][index])
            if rows[column] >= 0:
                cause = f"{file.written}, line {self.line_of[rows[column]]}, {what}: {self._faults[rows[column]]}"
            else:
                cause = f"{what} is missing from {file.written}"
                cause += "; picture ids cannot contain `_`" * bool(ids["has_spare_parts"][index] and column != ANSWER)
            yield 0, int(ids["line"][index]), ids["img_id"][index][:100], cause


def named(role: Role, key: str) -> str:
    return f"{NOUNS[role]} {key if key.isascii() and key.isdigit() and len(key) < 60 else quoted(key)}"


@shard("batchmill.kinds.region_text.selection.select")
def select(out: Output, *, pieces: Sequence[CorpusShard], files: Sequence[Found]) -> Facts:
    """Runs before any features are decoded, so that missing ones are reported in minutes, not hours."""
    lookup, kept = Lookup(files), 0
    for number, piece in enumerate(pieces):
        _, items, rejects = lookup.sift(piece)
        out.part(f"rejects {number}", rejects)
        kept += len(items)
    return {"kept": kept}


@shard("batchmill.kinds.region_text.selection.label_sizes")
def label_sizes(out: Output, *, items: Sequence[Blob], files: Sequence[Found], sizes: Sequence[Blob]) -> Facts:
    """For each feature row, the height and width in its picture's label."""
    lookup = Lookup(files)
    known = np.concatenate([np.zeros((0, 2), np.uint8), *(blob.view()["size"] for blob in sizes)])
    found = np.zeros((len(lookup.line_of) - 1 - lookup.text_rows, 2), known.dtype)
    for blob in items:
        rows = lookup.row_of[blob.view()["items"][:, [LABEL, PICTURE]]]
        labels, pictures = rows[(rows >= 0).all(1)].T
        found[pictures - lookup.text_rows] = known[labels]
    out.part("sizes", {"size": found})
    return {}
