"""Tokenized samples, uncut. Their ids are local, so a change of vocabulary tokenizes nothing again.

Columns are named by position, with `i` an input, `j` a feature and `t` a target:

| column | content |
|---|---|
| `word i`, `feature j i`, `labels t` | local ids into the spellings of `word`, `feature j` and `labels` |
| `piece i`, `word_number` | a Hugging Face tokenizer's ids; for input 0, the word that a piece starts, or -1 |
| `number t` | a regression target |
| `passage`, `begins`, `ends`, `first`, `last`, `answer` | mrc: the text, its tokens' spans, and the answer's tokens |
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow

from batchmill.columns.arrays import Array, Ragged, Strings, rows_between
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing.words.tokens import Tokens

SAMPLES = "samples"


def vocabulary_of(column: str) -> str:
    return column.rpartition(" ")[0]


@dataclass(frozen=True)
class Tokenized:
    columns: dict[str, Any] = field(default_factory=dict)
    spellings: dict[str, Strings] = field(default_factory=dict)

    def add(self, vocabulary: str, numbers: Sequence[int], tokens: Tokens) -> None:
        """The rows of `tokens` are the first column's, then the second's, and so on."""
        rows = len(tokens.ids) // len(numbers)
        self.spellings[vocabulary] = tokens.spellings
        for place, number in enumerate(numbers):
            self.columns[f"{vocabulary} {number}"] = tokens.ids.between(place * rows, (place + 1) * rows)

    def cells(self, vocabulary: str) -> Tokens:
        """All cells that use this vocabulary, in reading order: by row, then by input."""
        names = [name for name in self.columns if vocabulary_of(name) == vocabulary]
        names.sort(key=lambda name: int(name.rpartition(" ")[2]))
        joined = Ragged.join([self.columns[name] for name in names])
        return Tokens(joined.take(np.arange(len(joined)).reshape(len(names), -1).T.ravel()), self.spellings[vocabulary])

    def uses_spellings(self, column: str) -> bool:
        return vocabulary_of(column) in self.spellings

    def take(self, rows: Array) -> "Tokenized":
        return Tokenized({name: column.take(rows) for name, column in self.columns.items()}, self.spellings)

    def between(self, start: int, stop: int) -> "Tokenized":
        return Tokenized(rows_between(self.columns, start, stop), self.spellings)

    def write(self, out: Output) -> None:
        out.part(SAMPLES, self.columns)
        for vocabulary, spellings in self.spellings.items():
            out.part(f"{SAMPLES} {vocabulary}", {"text": spellings})


def blobs_of(blobs: Mapping[str, Blob]) -> dict[str, Blob]:
    """Those of a tokenize shard's files that `read` needs."""
    return {name: blob for name, blob in blobs.items() if name.startswith(SAMPLES)}


def read(blobs: Mapping[str, Blob]) -> Tokenized:
    spellings = {name.partition(" ")[2]: blob.view()["text"] for name, blob in blobs.items() if name != SAMPLES}
    return Tokenized(blobs[SAMPLES].view(), spellings)


def join(pieces: Sequence[Tokenized]) -> Tokenized:
    """One after another, as a copy. The spellings are joined too, so one may then occur twice."""
    first, columns = pieces[0], dict[str, Any]()
    for name, column in first.columns.items():
        parts = [piece.columns[name] for piece in pieces]
        if first.uses_spellings(name):
            bases = np.cumsum([0, *(len(piece.spellings[vocabulary_of(name)]) for piece in pieces)])
            parts = [Ragged(part.values + base, part.offsets) for part, base in zip(parts, bases, strict=False)]
        if isinstance(column, Ragged):
            columns[name] = Ragged.join(parts)
        else:
            columns[name] = np.concatenate(parts) if isinstance(column, np.ndarray) else pyarrow.concat_arrays(parts)
    spellings = {name: pyarrow.concat_arrays([piece.spellings[name] for piece in pieces]) for name in first.spellings}
    return Tokenized(columns, spellings)
