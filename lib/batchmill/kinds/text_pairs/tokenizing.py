"""From the cells of rows to their final ids, for a build and for `cache.encode`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, run_indices
from batchmill.errors import BadRow
from batchmill.kind.fingerprints import text_hashes
from batchmill.kind.token_shards import CUT, ChunkFacts, ChunkWork, TableChunk
from batchmill.kinds.text_pairs.recipe import TextPairsRecipe
from batchmill.kinds.text_pairs.tables import SCORE, TARGET, Info, limit_of, stored_inputs
from batchmill.kinds.text_pairs.tokenizer import Frame, Frames
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.cells import Cell, is_empty
from batchmill.tabular.spellings import finite_number
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import Backend, check_length, token_ids

CUT_TARGET, UNKNOWN_IN_TARGET = "cut target", "unknown in target"  # topics of notes


@dataclass(frozen=True)
class Side:
    """One text of a row."""

    column: str  # of the user's table
    stored: str  # of the cache's table
    prefix: str
    frame: Frame
    limit: int | None


@dataclass(frozen=True)
class Layout:
    sides: Sequence[Side]
    score_column: str | None
    cut_left: bool

    @classmethod
    def of(cls, recipe: TextPairsRecipe, info: Info, frames: Frames, has_target: bool) -> "Layout":
        sides = [
            Side(recipe.inputs[name], stored, recipe.prefix_of(name), frames.source, limit_of(info, name))
            for name, stored, _ in stored_inputs(info)
        ]
        target = recipe.target_column if has_target else None
        if recipe.task == "embedding" or target is None:
            return cls(sides, target, frames.cut_left)
        return cls([*sides, Side(target, TARGET, "", frames.target, info["max_target_length"])], None, frames.cut_left)


class Sample(NamedTuple):
    texts: list[str]  # one for each side
    score: float | None


class Encoded(NamedTuple):
    columns: Columns
    was_cut: Mapping[str, Array]  # by stored column, for each sample


@shard("text_pairs.tokenize")
def tokenize_shard(
    out: Output,
    *,
    chunk: TableChunk,
    tokenizer: Blob,
    split_special_tokens: bool,
    unknown_id: int | None,
    layout: Layout,
) -> ChunkFacts:
    backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, split_special_tokens)
    work = ChunkWork(chunk)
    samples = {}
    for row, cells in work.rows():
        try:
            samples[row] = sample_of(cells, layout, backend)
        except BadRow as error:
            work.reject(row, str(error))
    columns, was_cut = encode_samples(list(samples.values()), layout, backend)

    rows = np.array(list(samples), np.int64)
    noted = {CUT: rows[np.any(list(was_cut.values()), axis=0)]}
    if TARGET in columns:
        targets = columns[TARGET]
        noted[CUT_TARGET] = rows[was_cut[TARGET]]
        noted[UNKNOWN_IN_TARGET] = rows.repeat(targets.lengths)[targets.values == unknown_id]
    for topic, own in noted.items():
        for row in own.tolist():
            work.note(row, topic)
    input_count = len([side for side in layout.sides if side.stored != TARGET])  # the target comes last
    hashes = text_hashes("\0".join(sample.texts[:input_count]) for sample in samples.values())
    return work.write(out, columns, list(samples), hashes)


def sample_of(cells: Mapping[str, Cell], layout: Layout, backend: Backend) -> Sample:
    """Raises `BadRow`."""
    texts = [side.prefix + _text(cells[side.column], side.column) for side in layout.sides]
    for text in texts:
        check_length(backend, text, None)
    column = layout.score_column
    return Sample(texts, _score(cells[column], column) if column else None)


def _text(cell: Cell, column: str) -> str:
    if is_empty(cell):
        raise BadRow(f"`{column}` is empty")
    if not isinstance(cell, str):
        raise BadRow(f"`{column}` is a list, not one value; `{column}.0` names its first item")
    return cell


def _score(cell: Cell, column: str) -> float:
    text = _text(cell, column).strip()
    if text.lower() in ("true", "false"):
        return 1.0 if text.lower() == "true" else 0.0
    return finite_number(text, column)


def encode_samples(samples: Sequence[Sample], layout: Layout, backend: Backend) -> Encoded:
    columns: dict[str, Ragged | Array] = {}
    was_cut = {}
    for index, side in enumerate(layout.sides):
        ids = token_ids(backend, [sample.texts[index] for sample in samples])
        kept = ids.lengths if side.limit is None else np.minimum(ids.lengths, side.limit - side.frame.size)
        starts = ids.offsets[1:] - kept if layout.cut_left else ids.offsets[:-1]
        columns[side.stored] = _framed(Ragged.from_lengths(ids.values[run_indices(starts, kept)], kept), side.frame)
        was_cut[side.stored] = kept < ids.lengths
    if layout.score_column:
        columns[SCORE] = np.array([sample.score for sample in samples], np.float32)
    return Encoded(columns, was_cut)


def _framed(ids: Ragged, frame: Frame) -> Ragged:
    lengths = ids.lengths + frame.size
    framed = Ragged.from_lengths(np.empty(lengths.sum(), np.int64), lengths)
    starts, stops = framed.offsets[:-1], framed.offsets[1:]
    framed.values[run_indices(starts + len(frame.opening), ids.lengths)] = ids.values
    framed.values[starts[:, None] + np.arange(len(frame.opening))] = frame.opening
    framed.values[stops[:, None] + np.arange(-len(frame.closing), 0)] = frame.closing
    return framed
