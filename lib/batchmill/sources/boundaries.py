"""Shard boundaries that follow content, so that an edit moves only the boundaries next to it."""

import zlib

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
        # CRCs of similar records are related; the multiplication scatters them.
        draw = zlib.crc32(content) * 0x9E3779B1 & 0xFFFFFFFF
        if draw * self._target < size << 32 or self._filled >= MOST * self._target:
            self._filled = 0
            return True
        return False
