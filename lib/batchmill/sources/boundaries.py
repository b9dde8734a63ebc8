"""Shard boundaries that follow content, so that an edit moves only the boundaries next to it."""

from xxhash import xxh3_64_intdigest

LEAST, MOST = 0.25, 6  # a shard's size, in targets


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
