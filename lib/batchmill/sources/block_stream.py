"""Blocks of bytes as a file that is read from start to end."""

import io
from collections.abc import Iterable
from typing import Any


class BlockStream(io.RawIOBase):
    def __init__(self, blocks: Iterable[bytes | memoryview], position: int = 0) -> None:
        self._blocks = filter(None, blocks)  # an empty block would look like the end of the file
        self._position = position
        self._unread = memoryview(b"")  # of the current block

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        self._position += count
        return count
