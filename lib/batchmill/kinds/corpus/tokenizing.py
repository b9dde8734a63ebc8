"""The tokenize step: each document as the ids that it adds to the stream."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Ragged, narrow
from batchmill.errors import BadRow, InputError
from batchmill.kind.fingerprints import text_hashes
from batchmill.kind.token_shards import ChunkFacts, ChunkWork, TableChunk
from batchmill.kinds.corpus.recipe import IDS
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.cells import Cell
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import Backend, token_ids
from batchmill.tokenizing.long_texts import SEGMENT_CHARS, Segment, segments_of
from batchmill.tokenizing.traits import Traits

SPELLS_END = "spells end"  # the topic of documents with the end token inside their text
NO_TOKEN = "has no token"
PART_SCALE = 16  # a part holds about 25 million tokens, so a billion make some 40


@dataclass(frozen=True)
class Frame:
    """The special tokens around a document."""

    before: Sequence[int]
    after: Sequence[int]  # those that the tokenizer adds by itself
    end_id: int

    @classmethod
    def of(cls, traits: Traits) -> Frame:
        slots = [slot.token_id for slot in traits.templates[0]]
        text_at = slots.index(None)
        special = [token_id for token_id in slots if token_id is not None]
        before, after = special[:text_at], special[text_at:]
        if traits.eos_id is None and not after:
            raise InputError("`tokenizer` has no token to end a document with. Set its `eos_token`, and save it again.")
        return cls(before, after, after[-1] if traits.eos_id is None else traits.eos_id)

    def around(self, ids: Array) -> Array:
        last = self.after[-1] if self.after else ids[-1]
        after = self.after if last == self.end_id else [*self.after, self.end_id]
        return np.concatenate([self.before, ids, after], dtype=np.uint32, casting="unsafe")


class Encoded(NamedTuple):
    ids: dict[int, Array]  # by row, without special tokens
    faults: dict[int, str]


def encode_cells(backend: Backend, cells: dict[int, Cell], column: str) -> Encoded:
    """`cells` are by row. A null is an empty document."""
    short = {row: cell for row, cell in cells.items() if isinstance(cell, str) and len(cell) <= SEGMENT_CHARS}
    together = token_ids(backend, list(short.values()))
    short_ids = dict(zip(short, np.split(together.values, together.offsets[1:]), strict=False))
    encoded = Encoded({}, {})
    for row, cell in cells.items():
        if isinstance(cell, list):
            encoded.faults[row] = f"`{column}` is a list; a document should be text"
            continue
        try:
            encoded.ids[row] = short_ids[row] if row in short_ids else _encode_in_pieces(backend, cell or "")
        except BadRow as error:
            encoded.faults[row] = str(error)
    return encoded


def _encode_in_pieces(backend: Backend, text: str) -> Array:
    """Each piece is narrowed at once, since `token_ids` would hold several int64 copies of the whole."""
    segments = segments_of(text, partial(_gives_same, backend))
    return np.concatenate([narrow(token_ids(backend, [segment.text]).values) for segment in segments])


def _gives_same(backend: Backend, text: str, segments: list[Segment]) -> bool:
    in_pieces = token_ids(backend, [segment.text for segment in segments])
    return np.array_equal(token_ids(backend, [text]).values, in_pieces.values)


@shard("corpus.tokenize")
def tokenize_shard(
    out: Output, *, chunk: TableChunk, column: str, tokenizer: Blob, split_special_tokens: bool, frame: Frame
) -> ChunkFacts:
    work = ChunkWork(chunk)
    backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, split_special_tokens)
    texts = {row: cells[column] for row, cells in work.rows()}
    encoded = encode_cells(backend, texts, column)
    for row, cause in encoded.faults.items():
        work.reject(row, cause)
    documents = {}
    for row, ids in encoded.ids.items():
        if not len(ids):
            work.drop(row, NO_TOKEN)
            continue
        if frame.end_id in ids[:-1]:
            work.note(row, SPELLS_END)
        documents[row] = frame.around(ids)
    stream = Ragged.from_rows(list(documents.values()), np.uint32)
    hashes = text_hashes(str(texts[row]) for row in documents)
    return work.write(out, {IDS: stream}, list(documents), hashes, part_scale=PART_SCALE)
