"""Storing a reader's rows as parts of raw cells, and `read_chunk`, which reads them back.

A shard reads one or more chunks of rows. It writes a part for each chunk and side, where a side is one of the held-out
splits or the rows that stay.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
import pyarrow

from batchmill.columns.arrays import Columns, strings
from batchmill.errors import BadRow
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.boundaries import Cutter
from batchmill.tabular.asked import Asked
from batchmill.tabular.attachments import Attached, Attachment, Attachments
from batchmill.tabular.cells import Cell
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.profiles import Profile
from batchmill.tabular.rows import Found, Row
from batchmill.tabular.spreads import Spread

DROPPED = "dropped"  # the blob of a cleaning shard that lists the rows that it drops, in the form of rejects
LISTING = "listing"  # the blob of a shard that reads many files, with the name that each of its numbers stands for
FILE = "file"  # the column of a chunk of several files, with the number of each row's file in its shard

# A cell is stored as a string, with its form beside it. The string of any form but text is JSON.
_TEXT, _LIST, _NULL, _ATTACHED = range(4)
_FORM_OF_TYPE = {str: _TEXT, list: _LIST, type(None): _NULL, Attached: _ATTACHED, Attachment: _ATTACHED}
_PLAIN_RECORD_BYTES = 4096  # a larger record is taken to hold a file, where one is expected
_ATTACHED_SHARE = 16  # only this fraction of a file counts towards its chunk's size, or a chunk would hold a few photos

NumberedRow = tuple[int, Row]  # with its number in the chunk, which counts the rows of the file


@dataclass(frozen=True)
class ChunkFacts:
    lines_before: int  # from the shard's first
    rows: int
    files: tuple[int, int] | None = None  # where a shard has several: the first of the chunk's, and the one after
    unit: str = ""  # of its lines, where a shard has several files


@dataclass(frozen=True)
class Share:
    """The facts of some files of a shard, which are alike. The first stands for them all."""

    file: int
    facts: "IndexFacts"


@dataclass(frozen=True)
class FileNote:
    file: int
    text: str  # it follows the file's path
    is_on_quotes: bool


@dataclass(frozen=True)
class IndexFacts:
    chunks: list[ChunkFacts]
    names: list[str]  # of all the file's columns
    present: list[str]  # the wanted columns that it has
    profiles: dict[str, Profile]  # by wanted column
    quoted_line: int | None  # the first line of a TSV that looks quoted
    spreads: dict[str, Spread]  # by carried column
    sound_rows: int
    bad_rows: int
    dropped_rows: int = 0
    rewritten: Sequence[str] = ()  # the ClassLabel columns that `transform` has changed
    shares: Sequence[Share] = ()  # a shard of several files has its columns and counts here
    notes: Sequence[FileNote] = ()  # of such a shard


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


class ChunkWriter:
    def __init__(self, out: Output, asked: Asked) -> None:
        self.chunks: list[ChunkFacts] = []
        self._out = out
        self._asked = asked

    def write(
        self,
        numbered: Sequence[NumberedRow],
        chunk: ChunkFacts,
        lines_before: int = 0,
        file_of: Mapping[int, int] | None = None,
    ) -> None:
        """`lines_before` is taken from each row's line. `file_of` is by a row's number, in a chunk of several files."""
        number = len(self.chunks)
        attachments = Attachments()
        for side, rows in enumerate(_sides(numbered, self._asked.holdout)):
            columns = dict(_columns(rows, self._asked, lines_before, attachments))
            if file_of:
                columns[FILE] = np.array([file_of[row_number] for row_number, _ in rows], np.int64)
            self._out.part(part_name(number, side), columns)
        if attachments.contents:
            self._out.file(attachments_name(number), *attachments.contents)
        self.chunks.append(chunk)


class Tally:
    """Sums up what rows hold."""

    def __init__(self, asked: Asked) -> None:
        self._asked = asked
        self._profiles = dict.fromkeys(asked.columns, Profile())
        self._spreads = dict.fromkeys(asked.carried, Spread())
        self._sound_rows = 0
        self._bad_rows = 0

    def count(self, numbered: Sequence[NumberedRow]) -> Self:
        sound = [row.cells for _, row in numbered if not row.fault]
        self._sound_rows += len(sound)
        self._bad_rows += len(numbered) - len(sound)
        for position, column in enumerate(self._asked.columns):
            cells = [cells[position] for cells in sound]
            self._profiles[column] += Profile.of(cells)
            if column in self._spreads:
                self._spreads[column] += Spread.of(cells)
        return self

    def facts(self, found: Found) -> IndexFacts:
        """Without any chunks."""
        profiles = dict(self._profiles)
        for column, names in found.class_names.items():
            profiles[column] = replace(profiles.get(column, Profile()), class_names=names)
        return IndexFacts(
            chunks=[],
            names=list(found.names),
            present=sorted(found.present),
            profiles=profiles,
            quoted_line=found.quoted_line,
            spreads=self._spreads,
            sound_rows=self._sound_rows,
            bad_rows=self._bad_rows,
        )


def listing_name(chunk_number: int) -> str:
    return f"{chunk_number} {LISTING}"


def part_name(chunk_number: int, side: int) -> str:
    return f"{chunk_number} {side}"


def attachments_name(chunk_number: int) -> str:
    return f"{chunk_number} attachments"


def _sides(numbered: Sequence[NumberedRow], holdout: Holdout | None) -> list[list[NumberedRow]]:
    """The rows of each held-out split, and last those that stay, which include the unreadable."""
    if holdout is None:
        return [list(numbered)]
    sides: list[list[NumberedRow]] = [[] for _ in range(len(holdout.bounds) + 1)]
    staying = len(holdout.bounds)
    for number, row in numbered:
        try:
            side = holdout.side_of(row.cells) if row.cells else staying
            sides[side].append((number, row))
        except BadRow as error:
            sides[staying].append((number, Row(row.line, fault=str(error))))
    return sides


def _columns(numbered: Sequence[NumberedRow], asked: Asked, lines_before: int, attachments: Attachments) -> Columns:
    rows = [row for _, row in numbered]
    columns: dict[str, Any] = {
        "row": np.array([number for number, _ in numbered], np.int64),
        "line": np.array([row.line for row in rows], np.int64) - lines_before,
        "fault": strings([row.fault for row in rows]),
    }
    if asked.whole:
        columns["record"] = pyarrow.array([row.record for row in rows], pyarrow.large_binary())
    nulls = [None] * len(asked.columns)  # the cells of an unreadable row
    for position, column in enumerate(asked.columns):
        cells: list[Any] = [(row.cells or nulls)[position] for row in rows]
        if column not in asked.paths and set(map(type, cells)) == {str}:  # the usual case
            columns[f"form {position}"] = np.full(len(cells), _TEXT, np.uint8)
            columns[f"cell {position}"] = strings(cells)
            continue
        texts = [cell if isinstance(cell, str) else orjson.dumps(cell).decode() for cell in cells]
        if column in asked.paths:
            texts = [attachments.add(text) if isinstance(text, Attached | Attachment) else text for text in texts]
        columns[f"form {position}"] = np.array([_FORM_OF_TYPE[type(cell)] for cell in cells], np.uint8)
        columns[f"cell {position}"] = strings(texts)
    return columns


class ChunkRows(NamedTuple):
    places: Columns  # `row` and `line`, both counted within the chunk, and `fault`, which is empty for a readable row
    cells: Iterator[dict[str, Cell]]  # of each row, by column


class ChunkColumns(NamedTuple):
    places: Columns  # as in `ChunkRows`
    cells: dict[str, list[Cell]]  # of each column, by row

    def rows(self) -> Iterator[dict[str, Cell]]:
        return (dict(zip(self.cells, row, strict=True)) for row in zip(*self.cells.values(), strict=True))


def read_chunk(chunk: Blob, wanted: Sequence[str]) -> ChunkRows:
    columns = read_columns(chunk, wanted)
    return ChunkRows(columns.places, columns.rows())


def read_columns(chunk: Blob, wanted: Sequence[str]) -> ChunkColumns:
    """`wanted` are the columns that the part was written with, in their order."""
    stored = chunk.view()
    places = {"row": stored["row"], "line": stored["line"], "fault": stored["fault"].to_pylist()}
    return ChunkColumns(places, {column: _stored_cells(stored, position) for position, column in enumerate(wanted)})


def _stored_cells(stored: Columns, position: int) -> list[Cell]:
    cells: list[Any] = stored[f"cell {position}"].to_pylist()
    forms = stored[f"form {position}"]
    for index in np.flatnonzero(forms != _TEXT).tolist():
        cells[index] = Attachment.of(cells[index]) if forms[index] == _ATTACHED else orjson.loads(cells[index])
    return cells


def read_rows(chunk: Blob, asked: Asked) -> list[NumberedRow]:
    """The rows as they were written, with lines that count within the chunk."""
    stored = chunk.view()
    faults = stored["fault"].to_pylist()
    if asked.whole:
        records = stored["record"].view(pyarrow.large_binary()).to_pylist()
        rows = map(Row, stored["line"].tolist(), repeat(()), faults, records)
    else:
        cells_by_row = zip(*(_stored_cells(stored, position) for position in range(len(asked.columns))), strict=True)
        sound_cells = (() if fault else cells for cells, fault in zip(cells_by_row, faults, strict=True))
        rows = map(Row, stored["line"].tolist(), sound_cells, faults)
    return list(zip(stored["row"].tolist(), rows, strict=True))


def read_records(chunk: Blob) -> list[Row]:
    """Of a chunk that was asked for whole records."""
    return [row for _, row in read_rows(chunk, Asked((), whole=True))]
