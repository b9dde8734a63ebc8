"""How a chunk of rows lies in the store: `ChunkWriter` writes its raw cells, and `read_chunk` reads them back.

A shard reads one or more chunks of rows. It writes a part for each chunk and side, where a side is one of the held-out
splits or the rows that stay.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow

from batchmill.columns.arrays import Columns, strings
from batchmill.errors import BadRow
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.asked import Asked
from batchmill.tabular.attachments import Attached, Attachment, Attachments
from batchmill.tabular.cells import Cell
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.index_facts import ChunkFacts
from batchmill.tabular.rows import NumberedRow, Row

DROPPED = "dropped"  # the blob of a cleaning shard that lists the rows that it drops, in the form of rejects
LISTING = "listing"  # the blob of a shard that reads many files, with the name that each of its numbers stands for
FILE = "file"  # the column of a chunk of several files, with the number of each row's file in its shard

# A cell is stored as a string, with its form beside it. The string of any form but text is JSON.
_TEXT, _LIST, _NULL, _ATTACHED = range(4)
_FORM_OF_TYPE = {str: _TEXT, list: _LIST, type(None): _NULL, Attached: _ATTACHED, Attachment: _ATTACHED}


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
