"""Token sequences as numbers into a list of their own spellings, so that work is done once for each spelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from batchmill.columns.arrays import Array, Ragged, Strings, strings


@dataclass(frozen=True)
class Tokens:
    ids: Ragged  # a row for each sequence, of indices into `spellings`
    spellings: Strings

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]]) -> "Tokens":
        tokens = strings(list(chain.from_iterable(rows)))
        return cls.of_flat(tokens, np.fromiter(map(len, rows), np.int64))

    @classmethod
    def of_flat(cls, tokens: Strings, lengths: Array) -> "Tokens":
        """From the tokens of all rows, one row after another, and each row's length."""
        coded = tokens.dictionary_encode()
        return cls(Ragged.from_lengths(coded.indices.to_numpy(), lengths), coded.dictionary)

    def rows(self) -> list[list[str]]:
        flat = np.array(self.spellings.to_pylist(), object)[self.ids.values].tolist()
        return [flat[start:stop] for start, stop in pairwise(self.ids.offsets.tolist())]

    def looked_up(self, ids: Ragged) -> "Tokens":
        """Use these rows as a table: replace each of `ids` by all the tokens of the row that it names."""
        rows = self.ids.take(ids.values)
        return Tokens(Ragged(rows.values, rows.offsets[ids.offsets]), self.spellings)

    def rewritten(self, rewrite: Callable[[str], Sequence[str]]) -> "Tokens":
        """Replace each token by none, one or several. `rewrite` is called once for each spelling."""
        replacements = Tokens.of(list(map(rewrite, self.spellings.to_pylist())))
        return replacements.looked_up(self.ids)
