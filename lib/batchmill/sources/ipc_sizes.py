"""What an Arrow IPC file declares that it expands to.

Arrow decompresses a whole record batch at once, and pyarrow does not tell its size beforehand. So a few fields of the
metadata are read here, as Message.fbs and File.fbs of the Arrow format lay them out.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow

from batchmill.sources.expansion import LEAST_VALUE_BYTES

FILE_MAGIC = b"ARROW1"
_END_MARKERS = (b"\xff" * 4 + bytes(4), bytes(4))  # of a stream; the second is from before Arrow 0.15

# The positions of fields: in a Footer, a Message, a DictionaryBatch and a RecordBatch.
_DICTIONARIES, _RECORD_BATCHES = 2, 3
_HEADER = 2
_DATA = 1
_NODES, _BUFFERS, _COMPRESSION = 1, 2, 3
_BLOCK, _NODE, _BUFFER = "<qi4xq", "<qq", "<qq"


def declared_sizes(content: Any) -> Iterator[int]:
    """The bytes of each batch and dictionary, without decompressing any. `content` is an Arrow buffer."""
    try:
        for message in _messages(content):
            if message.type in ("record batch", "dictionary"):
                yield _declared_size(message)
    except (struct.error, IndexError, EOFError):
        raise ValueError("its metadata is damaged") from None


def is_file_format(content: Any) -> bool:
    """Otherwise it is a stream."""
    return bytes(memoryview(content)[: len(FILE_MAGIC)]) == FILE_MAGIC


def _messages(content: Any) -> Iterator[Any]:
    if not is_file_format(content):
        yield from _stream_messages(content)
        return
    footer_end = len(content) - len(FILE_MAGIC) - 4
    (footer_size,) = struct.unpack_from("<i", content, footer_end)
    footer = _Table.root(memoryview(content)[footer_end - footer_size : footer_end])
    for offset, _, _ in [*footer.structs(_DICTIONARIES, _BLOCK), *footer.structs(_RECORD_BATCHES, _BLOCK)]:
        yield pyarrow.ipc.read_message(content.slice(offset))


def _stream_messages(content: Any) -> Iterator[Any]:
    """Arrow itself stops quietly at the first end marker, or where a file breaks off between two batches."""
    source = pyarrow.BufferReader(content)
    end = 0
    for message in pyarrow.ipc.MessageReader.open_stream(source):
        end = source.tell()
        yield message
    if end == len(content):
        raise ValueError("it has no end marker, so it was cut off or its writer was not closed")
    if memoryview(content)[end:].cast("B") not in _END_MARKERS:
        raise ValueError("more follows its end; if several files were joined, keep them apart")


def _declared_size(message: Any) -> int:
    header = _Table.root(memoryview(message.metadata)).table(_HEADER)
    batch = header.table(_DATA) if message.type == "dictionary" else header
    most_values = max((length for length, _ in batch.structs(_NODES, _NODE)), default=0)
    stored = [(offset, size) for offset, size in batch.structs(_BUFFERS, _BUFFER) if size]
    sizes = [size for _, size in stored]
    if batch.target(_COMPRESSION):  # each buffer then starts with its full size, or with -1 if it was left as it is
        sizes = [max(size, *struct.unpack_from("<q", message.body, offset)) for offset, size in stored]
    return max(sum(sizes), most_values * LEAST_VALUE_BYTES)


@dataclass(frozen=True)
class _Table:
    """A FlatBuffers table."""

    data: memoryview
    start: int

    @classmethod
    def root(cls, data: memoryview) -> "_Table":
        return cls(data, struct.unpack_from("<I", data)[0])

    def target(self, field: int) -> int:
        """Where a field that holds a table or a vector points, or 0 if it is absent."""
        slots = self.start - self._number("<i", self.start)
        slot = 4 + 2 * field
        offset = self._number("<H", slots + slot) if slot < self._number("<H", slots) else 0
        return self.start + offset + self._number("<I", self.start + offset) if offset else 0

    def table(self, field: int) -> "_Table":
        return _Table(self.data, self.target(field))

    def structs(self, field: int, layout: str) -> list[tuple[int, ...]]:
        vector = self.target(field)
        size = self._number("<I", vector) * struct.calcsize(layout) if vector else 0
        return list(struct.iter_unpack(layout, self.data[vector + 4 : vector + 4 + size]))

    def _number(self, layout: str, position: int) -> int:
        return int(struct.unpack_from(layout, self.data, position)[0])
