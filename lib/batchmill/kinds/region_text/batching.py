"""The batch step: the tables of the corpus rows that have a sound label, answer and features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.kind.fingerprints import fingerprints
from batchmill.kinds.region_text.needed_files import ANSWER, LABEL, NONE, PICTURE
from batchmill.kinds.region_text.selection import Join, Piece, SearchedFile, SelectionFacts
from batchmill.ops import either
from batchmill.pipeline.ledger import ORIGINS, REJECTS, several_origins
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output

PART_SAMPLES = 1 << 19  # a part of links ends with the piece that brings it to this many


class PieceRange(NamedTuple):
    first: int
    stop: int


@dataclass(frozen=True)
class LinkFacts(SelectionFacts):
    pictures: int
    questions: int
    without_b: int
    parts: list[PieceRange]  # for each part of links and of origins


@dataclass(frozen=True)
class TextFacts:
    with_bos: int  # texts that start with [CLS] of their own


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
    join = Join(files)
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


class _Linker:
    """Makes the links of a split's samples, a part at a time. `tables` describes their columns."""

    def __init__(self, join: Join, items_by_piece: Sequence[Array]) -> None:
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


def _origins(join: Join, items: Array, lines_by_piece: Sequence[Array]) -> Columns:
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
