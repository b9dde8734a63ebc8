"""Shard boundaries that follow content, so that an edit moves only the boundaries next to it."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from batchmill.columns.arrays import Array

LEAST, MOST = 0.25, 6  # a shard's size, in targets

Item = TypeVar("Item")


class Cutter:
    """Told each record in turn, it says after which ones a shard ends.

    A record ends a shard with a chance in proportion to its size, decided by a hash of its content.
    """

    def __init__(self, target_bytes: int) -> None:
        self._target = target_bytes
        self._filled = 0

    def ends_shard(self, content: bytes, size: int) -> bool:
        self._filled += size
        if self._filled < LEAST * self._target:
            return False
        if xxh3_64_intdigest(content) * self._target < size << 64 or self._filled >= MOST * self._target:
            self._filled = 0
            return True
        return False


def cut_items(weighed: Iterable[tuple[Item, str, int]], target_bytes: int) -> Iterator[list[Item]]:
    """From each item, the content that may end a shard with it, and its size."""
    cutter, held = Cutter(target_bytes), []
    for item, content, size in weighed:
        held.append(item)
        if cutter.ends_shard(content.encode(), size):
            yield held
            held = []
    if held:
        yield held


def cut_texts(texts: Iterable[str], target_bytes: int) -> Iterator[list[str]]:
    return cut_items(((text, text, len(text) + 8) for text in texts), target_bytes)


def even_cuts(sizes: Array, hashes: Array, target_bytes: int) -> Iterator[slice]:
    """The same for records whose sizes and uint32 hashes are known, with shards of 0.75 to 1.5 targets."""
    ends, limits = sizes.cumsum(), np.ceil([0.75 * target_bytes, 1.5 * target_bytes]).astype(np.int64)
    marks = np.append(np.flatnonzero(hashes * (target_bytes / 4 / 2**32) < sizes), len(sizes) - 1)
    start = 0
    while start < len(sizes):
        least, most = ends.searchsorted(ends[start] - sizes[start] + limits)
        stop = 1 + int(min(marks[min(marks.searchsorted(least), len(marks) - 1)], most))
        yield slice(start, stop)
        start = stop
