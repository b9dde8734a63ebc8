"""What a reader's shard does with its rows: it cuts them into chunks, stores those, and gives their facts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar

import orjson

from batchmill.errors import BadRow
from batchmill.pipeline.store import Output
from batchmill.sources.boundaries import Cutter
from batchmill.tabular.asked import Asked
from batchmill.tabular.attachments import Attached
from batchmill.tabular.index import ChunkWriter
from batchmill.tabular.index_facts import ChunkFacts, IndexFacts, Tally
from batchmill.tabular.records import Record
from batchmill.tabular.rows import Found, NumberedRow, Row

_PLAIN_RECORD_BYTES = 4096  # a larger record is taken to hold a file, where one is expected
_ATTACHED_SHARE = 16  # only this fraction of a file counts towards its chunk's size, or a chunk would hold a few photos

Item = TypeVar("Item")


class Filled(NamedTuple):
    """A chunk that is not yet stored."""

    rows: list[Row]
    size: int


class RowTaker(Output, ABC):
    """An output that takes a reader's rows itself, to store them with those of other files."""

    @abstractmethod
    def take(self, chunks: Iterator[Filled], found: Found) -> IndexFacts:
        """There is at least one chunk."""


def write_rows(out: Output, rows: Iterable[Row], asked: Asked, found: Found) -> IndexFacts:
    """Cut the rows into chunks by their content on the way, so that memory holds one chunk at a time."""
    chunks = islice(_chunks(rows, asked), asked.most_chunks)
    if isinstance(out, RowTaker):
        return out.take(chunks, found)
    return write_chunks(out, (chunk.rows for chunk in chunks), asked, found)


def write_records(out: Output, items: Iterable[Item], record_of: Callable[[Item], Record], asked: Asked) -> IndexFacts:
    """For records that name their own columns. An item's number stands for its line. `record_of` may raise `BadRow`."""
    found = Found()

    def rows() -> Iterator[Row]:
        for number, item in enumerate(items, 1):
            try:
                yield asked.row(number, record_of(item), found)
            except BadRow as error:
                yield Row(number, fault=str(error))

    return write_rows(out, rows(), asked, found)


def _chunks(rows: Iterable[Row], asked: Asked) -> Iterator[Filled]:
    cutter = Cutter(asked.chunk_bytes)
    chunk: list[Row] = []
    filled = 0
    for row in rows:
        chunk.append(row)
        content = row.record or orjson.dumps([row.cells, row.fault])
        size = len(content)
        if asked.paths:
            files = [cell for cell in row.cells if isinstance(cell, Attached)]
            content += "".join(file.digest for file in files).encode()
            size += sum(len(file.content) for file in files) // _ATTACHED_SHARE
            size = min(size, _PLAIN_RECORD_BYTES + size // _ATTACHED_SHARE) if row.record else size
        filled += size
        if cutter.ends_shard(content, size):
            yield Filled(chunk, filled)
            chunk, filled = [], 0
    yield Filled(chunk, filled)


def write_chunks(out: Output, chunks: Iterable[list[Row]], asked: Asked, found: Found) -> IndexFacts:
    """`found` is complete only once all the chunks have been read."""
    writer = ChunkWriter(out, asked)
    tally = Tally(asked)
    lines_before = 0
    for rows in chunks:
        numbered = numbered_rows(rows, asked)
        writer.write(numbered, ChunkFacts(lines_before, len(rows)), lines_before)
        tally.count(numbered)
        if rows:
            lines_before = rows[-1].line
    return replace(tally.facts(found), chunks=writer.chunks)


def numbered_rows(read: Sequence[Row], asked: Asked) -> list[NumberedRow]:
    """Those that are stored."""
    rows = map(asked.with_nested_cells, read) if asked.nested else read
    return [(number, row) for number, row in enumerate(rows) if row.cells or row.fault or row.record]
