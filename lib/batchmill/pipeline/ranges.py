"""One blob that holds an array for each of many later shards, so that each reads and checks only its own."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.pipeline.store import Blob, BlobRange, Output
from batchmill.storage.files import digest_bytes


class Extent(NamedTuple):
    """Where some bytes lie in a blob."""

    digest: str
    start: int
    size: int

    def within(self, blob: Blob) -> BlobRange:
        return BlobRange(blob, self.digest, self.start, self.size)


def write_ranges(out: Output, name: str, arrays: Iterable[Array]) -> list[Extent]:
    pieces = [array.tobytes() for array in arrays]
    out.file(name, *pieces)
    extents = []
    start = 0
    for piece in pieces:
        extents.append(Extent(digest_bytes(piece), start, len(piece)))
        start += len(piece)
    return extents


def read_ranges(ranges: Sequence[BlobRange], dtype: Any) -> list[Array]:
    return [np.frombuffer(one.read() if one.size else b"", dtype) for one in ranges]
