"""Cutting a split of texts into the parts of its table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchmill.pipeline.store import Blob

# A part's size, in bytes of text. Past the least, each sample ends the part with a chance in proportion to its size.
LEAST_BYTES = 4 << 20
MEAN_BYTES_BEYOND = 2 << 20
MOST_BYTES = 16 << 20
SAMPLE_BYTES = 16  # what a sample weighs, beside its text
_HASH_RANGE = 2**32


class Slice(NamedTuple):
    """Some samples of the tokenize shard with this number."""

    shard: int
    start: int
    stop: int


def cut_parts(sizes: Sequence[Blob], overhead: int = SAMPLE_BYTES) -> list[list[Slice]]:
    """Each part as slices of the tokenize shards, whose `sizes` have each sample's `bytes` and uint32 `hash`.

    The samples alone decide where a part ends, so the cache's digest does not depend on how they were saved.
    """
    parts: list[list[Slice]] = [[]]
    filled = 0  # the bytes that earlier shards gave to the last part
    for number, blob in enumerate(sizes):
        columns = blob.view()
        size = columns["bytes"].astype(np.int64) + overhead
        ends = size.cumsum()
        may_end = columns["hash"] * (MEAN_BYTES_BEYOND / _HASH_RANGE) < size
        start = 0
        while start < blob.rows:
            reached = filled + ends[start:] - (ends[start] - size[start])
            ends_part = (may_end[start:] & (reached >= LEAST_BYTES)) | (reached >= MOST_BYTES)
            if not ends_part.any():
                parts[-1].append(Slice(number, start, blob.rows))
                filled = int(reached[-1])
                break
            stop = start + int(ends_part.argmax()) + 1
            parts[-1].append(Slice(number, start, stop))
            parts.append([])
            filled = 0
            start = stop
    return [part for part in parts if part]
