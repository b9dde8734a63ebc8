"""The columns of the tokenize step in memory, and as blobs. `tables` lists them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow

from batchmill.columns.arrays import Array, Ragged, Strings, rows_between
from batchmill.columns.rows import join_column, take_rows
from batchmill.kinds.text.tables import SAMPLES, position_of, vocabulary_of
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing.words.tokens import Tokens


@dataclass(frozen=True)
class Tokenized:
    """The columns of the tokenize step, still uncut.

    Their ids are local: they point into `spellings`, the distinct tokens of these samples. So a change of vocabulary
    tokenizes nothing again.
    """

    columns: dict[str, Any] = field(default_factory=dict)
    spellings: dict[str, Strings] = field(default_factory=dict)  # by vocabulary

    def add(self, vocabulary: str, positions: Sequence[int], tokens: Tokens) -> None:
        """A column for each position. The rows of `tokens` are the first column's, then the second's, and so on."""
        rows = len(tokens.ids) // len(positions)
        self.spellings[vocabulary] = tokens.spellings
        for number, position in enumerate(positions):
            self.columns[f"{vocabulary} {position}"] = tokens.ids.between(number * rows, (number + 1) * rows)

    def cells(self, vocabulary: str) -> Tokens:
        """All cells that use this vocabulary, in reading order: by row, then by input."""
        names = sorted((name for name in self.columns if vocabulary_of(name) == vocabulary), key=position_of)
        by_column = Ragged.join([self.columns[name] for name in names])
        reading_order = np.arange(len(by_column)).reshape(len(names), -1).T.ravel()
        return Tokens(by_column.take(reading_order), self.spellings[vocabulary])

    def uses_spellings(self, column: str) -> bool:
        return vocabulary_of(column) in self.spellings

    def take(self, rows: Array) -> Tokenized:
        return Tokenized(take_rows(self.columns, rows), self.spellings)

    def between(self, start: int, stop: int) -> Tokenized:
        return Tokenized(rows_between(self.columns, start, stop), self.spellings)

    def write(self, out: Output) -> None:
        out.part(SAMPLES, self.columns)
        for vocabulary, spellings in self.spellings.items():
            out.part(f"{SAMPLES} {vocabulary}", {"text": spellings})

    @staticmethod
    def blobs_among(blobs: Mapping[str, Blob]) -> dict[str, Blob]:
        """Those of a tokenize shard's files that `write` wrote, and that `read` needs."""
        return {name: blob for name, blob in blobs.items() if name.startswith(SAMPLES)}

    @classmethod
    def read(cls, blobs: Mapping[str, Blob]) -> Tokenized:
        spellings = {name.partition(" ")[2]: blob.view()["text"] for name, blob in blobs.items() if name != SAMPLES}
        return cls(blobs[SAMPLES].view(), spellings)

    @classmethod
    def join(cls, pieces: Sequence[Tokenized]) -> Tokenized:
        """One after another, as a copy. The spellings are joined too, so one may then occur twice."""
        joined = cls({name: _joined_column(pieces, name) for name in pieces[0].columns})
        for vocabulary in pieces[0].spellings:
            joined.spellings[vocabulary] = pyarrow.concat_arrays([piece.spellings[vocabulary] for piece in pieces])
        return joined


def _joined_column(pieces: Sequence[Tokenized], name: str) -> Any:
    parts = [piece.columns[name] for piece in pieces]
    if pieces[0].uses_spellings(name):
        first_ids = np.cumsum([0, *(len(piece.spellings[vocabulary_of(name)]) for piece in pieces[:-1])])
        parts = [Ragged(part.values + first_id, part.offsets) for part, first_id in zip(parts, first_ids, strict=True)]
    return join_column(parts)
