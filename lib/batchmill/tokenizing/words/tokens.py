"""Token sequences as numbers into a list of their own spellings, so that work is done once for each spelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from batchmill.columns.arrays import Array, Ragged, Strings, strings


@dataclass(frozen=True)
class Tokens:
    ids: Ragged
    spellings: Strings

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]]) -> "Tokens":
        return cls.of_flat(strings(list(chain.from_iterable(rows))), np.fromiter(map(len, rows), np.int64))

    @classmethod
    def of_flat(cls, tokens: Strings, lengths: Array) -> "Tokens":
        coded = tokens.dictionary_encode()
        return cls(Ragged.from_lengths(coded.indices.to_numpy(), lengths), coded.dictionary)

    def rows(self) -> list[list[str]]:
        flat = np.array(self.spellings.to_pylist(), object)[self.ids.values].tolist()
        return [
            flat[start:stop]
            for start, stop in zip(self.ids.offsets.tolist(), self.ids.offsets[1:].tolist(), strict=False)
        ]

    def looked_up(self, ids: Ragged) -> "Tokens":
        """With this as a table: each of the ids gives way to the tokens of that row."""
        rows = self.ids.take(ids.values)
        return Tokens(Ragged(rows.values, rows.offsets[ids.offsets]), self.spellings)

    def rewritten(self, rewrite: Callable[[str], Sequence[str]]) -> "Tokens":
        """Each token gives way to none, one or several."""
        return Tokens.of(list(map(rewrite, self.spellings.to_pylist()))).looked_up(self.ids)
