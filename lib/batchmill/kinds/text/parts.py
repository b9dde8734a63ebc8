"""Cutting a split into the parts of its table. The samples alone decide, so the digest does not follow their files."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchmill.pipeline.store import Blob

# In bytes of text. Past the least, each sample ends a part with a chance in proportion to its size.
LEAST, MEAN_BEYOND, MOST = 4 << 20, 2 << 20, 16 << 20


class Slice(NamedTuple):
    shard: int
    start: int
    stop: int


def cut_parts(sizes: Sequence[Blob], bytes_per_sample: int) -> list[list[Slice]]:
    """Each part as slices of the tokenize shards, whose `sizes` are given."""
    parts: list[list[Slice]] = [[]]
    filled = 0
    for shard, blob in enumerate(sizes):
        columns = blob.view()
        size = columns["bytes"].astype(np.int64) + bytes_per_sample
        ends, is_mark = size.cumsum(), columns["hash"] * (MEAN_BEYOND / 2**32) < size
        start = 0
        while start < blob.rows:
            reached = filled + ends[start:] - (ends[start] - size[start])
            closing = (is_mark[start:] & (reached >= LEAST)) | (reached >= MOST)
            stop = start + 1 + int(closing.argmax()) if closing.any() else blob.rows
            parts[-1].append(Slice(shard, start, stop))
            filled = 0 if closing.any() else int(reached[-1])
            parts += [[]] * bool(closing.any())
            start = stop
    return [part for part in parts if part]
