"""Shard boundaries that follow content, so that an edit moves only the boundaries next to it."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from batchmill.columns.arrays import Array

MIN_TARGETS, MAX_TARGETS = 0.25, 6  # the bounds of a shard's size, as multiples of the target
TEXT_OVERHEAD_BYTES = 8  # what a text weighs besides its characters
LEAST_FILE_WEIGHT = 1 << 10  # in its shard's size, since opening a file takes time too

Item = TypeVar("Item")


class Cutter:
    """Told each record in turn, it says after which ones a shard ends.

    A record ends a shard with a chance in proportion to its size, decided by a hash of its content.
    """

    def __init__(self, target_bytes: int) -> None:
        self._target = target_bytes
        self._least = math.ceil(MIN_TARGETS * target_bytes)
        self._most = MAX_TARGETS * target_bytes
        self._filled = 0

    def ends_shard(self, content: bytes, size: int) -> bool:
        self._filled += size
        if self._filled < self._least:
            return False
        # This is `hash / 2**64 < size / target`, in integers.
        if xxh3_64_intdigest(content) * self._target < size << 64 or self._filled >= self._most:
            self._filled = 0
            return True
        return False


def cut_items(weighed: Iterable[tuple[Item, str, int]], target_bytes: int) -> Iterator[list[Item]]:
    """Group items into shards. Each comes with the text whose hash may end a shard after it, and with its size."""
    cutter = Cutter(target_bytes)
    shard: list[Item] = []
    for item, content, size in weighed:
        shard.append(item)
        if cutter.ends_shard(content.encode(), size):
            yield shard
            shard = []
    if shard:
        yield shard


def cut_texts(texts: Iterable[str], target_bytes: int) -> Iterator[list[str]]:
    weighed = ((text, text, len(text) + TEXT_OVERHEAD_BYTES) for text in texts)
    return cut_items(weighed, target_bytes)


def even_cuts(sizes: Array, hashes: Array, target_bytes: int) -> Iterator[slice]:
    """Cut records whose sizes and uint32 hashes are all known into shards of 0.75 to 1.5 targets.

    The hashes mark about four records in each target. A shard ends at the first mark past its least size, or else
    at its greatest size.
    """
    size_bounds = np.ceil([0.75 * target_bytes, 1.5 * target_bytes]).astype(np.int64)
    is_marked = hashes * (target_bytes / 4 / 2**32) < sizes
    marks = np.append(np.flatnonzero(is_marked), len(sizes) - 1)  # the last record always ends a shard
    ends = sizes.cumsum()
    start = 0
    while start < len(sizes):
        bytes_before = ends[start] - sizes[start]
        earliest, latest = ends.searchsorted(bytes_before + size_bounds)
        next_mark = marks[min(marks.searchsorted(earliest), len(marks) - 1)]
        stop = int(min(next_mark, latest)) + 1
        yield slice(start, stop)
        start = stop
