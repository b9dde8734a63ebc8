"""A split's samples in blocks. A block is the samples that one part of the split's largest table serves."""

from dataclasses import dataclass

import numpy as np

from batchmill.cache.windows import Windows
from batchmill.columns.arrays import Array, narrow
from batchmill.loading.served import Link, ServedContents


@dataclass(frozen=True)
class Blocks:
    """No block is empty. The arrays have an entry for each block, unless they say otherwise."""

    table: str
    parts: Array  # its part's number in the table
    sizes: Array  # in bytes
    starts: Array  # where it starts among the `members`, and then their number
    members: Array | None = None  # all positions, block by block; None if that is simply their order
    last_parts: Array | None = None  # in a stream: the part in which the block's last window ends

    def __len__(self) -> int:
        return len(self.parts)

    @property
    def samples(self) -> int:
        return int(self.starts[-1])

    def positions(self, indices: Array) -> Array:
        return indices if self.members is None else self.members[indices].astype(np.int64)


def largest_link(contents: ServedContents, split: str) -> Link | None:
    """The kind's link, if it leads to more bytes than the split's own table has."""
    link = contents.kind.link(contents, split)
    return link if link and contents.bytes_of(link.table) > contents.bytes_of(split) else None


def blocks_of(contents: ServedContents, split: str, windows: Windows | None) -> Blocks:
    link = largest_link(contents, split)
    table = link.table if link else split
    stored = contents.manifest.tables[table]
    sizes = np.array([part.size for part in stored])
    row_starts = np.cumsum([0, *(part.rows for part in stored)])
    if windows:
        return _of_stream(split, sizes, contents.table(split).value_starts(windows.column), windows)
    if not link:
        parts = np.flatnonzero(np.diff(row_starts))
        return Blocks(table, parts, sizes[parts], np.append(row_starts[parts], row_starts[-1]))

    rows = contents.column(link.holder, link.column)
    part_of_sample = row_starts.searchsorted(rows.reshape(len(rows), -1)[:, 0], side="right") - 1
    counts = np.bincount(part_of_sample)
    parts = np.flatnonzero(counts)
    members = narrow(narrow(part_of_sample).argsort(kind="stable"))
    return Blocks(table, parts, sizes[parts], np.append(0, counts[parts].cumsum()), members)


def _of_stream(split: str, sizes: Array, value_starts: Array, windows: Windows) -> Blocks:
    """A window belongs to the part in which it starts."""
    first_windows = np.minimum(-(-value_starts // windows.length), windows.count)
    parts = np.flatnonzero(np.diff(first_windows))
    starts = np.append(first_windows[parts], windows.count)
    last_parts = value_starts.searchsorted(windows.starts(starts[1:])) - 1
    return Blocks(split, parts, np.add.reduceat(sizes, parts), starts, last_parts=last_parts)
