"""Samples that are chosen at load time: windows on a stream, which is the values of one ragged column, end to end.

A kind asks for this with two keys of its `info`. `stream_column` names the column, and `length` is the default window.
The rows of a split's table, and its origins, are then documents.
Window p starts at value `p * length`, so no index is needed.

Two more keys are optional, and let a cache in a bucket start with fewer requests. `tokens` has the number of values in
each split's stream, and all values are from 0 up to `vocab_size`.
"""

from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, run_indices
from batchmill.columns.table import Table

STREAM_COLUMN, LENGTH, TOKENS, VOCAB_SIZE = "stream_column", "length", "tokens", "vocab_size"  # keys of `info`
DOCUMENTS = "documents"
MAX_LENGTH = 1 << 24


@dataclass(frozen=True)
class Windows:
    """The samples of one split. The methods take that split's table."""

    column: str
    length: int
    separate_documents: bool
    count: int

    def starts(self, positions: Array) -> Array:
        """Where they start in the stream. `Table.stretches` tells which parts hold them."""
        return positions * self.length

    def take(self, table: Table, positions: Array) -> Columns:
        """The rows that collation gets: the stream's column as [samples, length], and those of `separators`."""
        values = table.values_at(self.column, self.starts(positions), self.length)
        return {self.column: values, **self.separators(table, positions)}

    def separators(self, table: Table, positions: Array) -> Columns:
        """With `separate_documents`, the ragged `documents`: how many values each document gives to the window."""
        if not self.separate_documents:
            return {}
        rows = self.rows(table, positions)
        starts, lengths = table.extents(self.column, rows.values)
        window_starts = self.starts(positions).repeat(rows.lengths)
        inside = np.minimum(starts + lengths, window_starts + self.length) - np.maximum(starts, window_starts)
        return {DOCUMENTS: Ragged(inside, rows.offsets)}

    def rows(self, table: Table, positions: Array) -> Ragged:
        """For each window, the table's rows that reach into it."""
        starts = self.starts(positions)
        first, last = np.split(table.rows_at(self.column, np.append(starts, starts + self.length - 1)), 2)
        counts = last - first + 1
        return Ragged.from_lengths(run_indices(first, counts), counts)
