"""Storing a reader's rows as parts of raw cells, and `read_chunk`, which reads them back.

A shard reads one or more chunks of rows. It writes a part for each chunk and side, where a side is one of the held-out
splits or the rows that stay.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import orjson

from batchmill.columns.arrays import Columns, strings
from batchmill.errors import BadRow
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.boundaries import Cutter
from batchmill.tabular.cells import Cell
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.profiles import Profile
from batchmill.tabular.rows import Found, Row

# A cell is stored as a string, with its form beside it. The string of a list or a null is its JSON.
_TEXT, _LIST, _NULL = range(3)
_FORM_OF_TYPE = {str: _TEXT, list: _LIST, type(None): _NULL}

_NumberedRow = tuple[int, Row]  # with its number in the chunk


@dataclass(frozen=True)
class ChunkFacts:
    lines_before: int  # from the shard's first
    rows: int


@dataclass(frozen=True)
class IndexFacts:
    chunks: list[ChunkFacts]
    names: list[str]  # of all the file's columns
    present: list[str]  # the wanted columns that it has
    profiles: dict[str, Profile]  # by wanted column
    quoted_line: int | None  # the first line of a TSV that looks quoted


def write_rows(
    out: Output, rows: Iterable[Row], wanted: Sequence[str], holdout: Holdout | None, found: Found, chunk_bytes: int
) -> IndexFacts:
    """Cut the rows into chunks by their content on the way, so that memory holds one chunk at a time."""
    return write_chunks(out, _chunks(rows, chunk_bytes), wanted, holdout, found)


def _chunks(rows: Iterable[Row], chunk_bytes: int) -> Iterator[list[Row]]:
    cutter = Cutter(chunk_bytes)
    chunk: list[Row] = []
    for row in rows:
        chunk.append(row)
        content = orjson.dumps([row.cells, row.fault])
        if cutter.ends_shard(content, len(content)):
            yield chunk
            chunk = []
    yield chunk


def write_chunks(
    out: Output, chunks: Iterable[list[Row]], wanted: Sequence[str], holdout: Holdout | None, found: Found
) -> IndexFacts:
    """`found` is complete only once all the chunks have been read."""
    chunk_facts = []
    lines_before = 0
    profiles = dict.fromkeys(wanted, Profile())
    for chunk_number, rows in enumerate(chunks):
        for side, numbered in enumerate(_sides(rows, holdout)):
            out.part(part_name(chunk_number, side), _columns(numbered, len(wanted), lines_before))
        readable = [row.cells for row in rows if row.cells]
        for position, column in enumerate(wanted):
            profiles[column] += Profile.of([cells[position] for cells in readable])
        chunk_facts.append(ChunkFacts(lines_before, len(rows)))
        if rows:
            lines_before = rows[-1].line
    for column, names in found.class_names.items():
        profiles[column] = replace(profiles[column], class_names=names)
    return IndexFacts(chunk_facts, list(found.names), sorted(found.present), profiles, found.quoted_line)


def part_name(chunk_number: int, side: int) -> str:
    return f"{chunk_number} {side}"


def _sides(rows: Sequence[Row], holdout: Holdout | None) -> list[list[_NumberedRow]]:
    """The rows of each held-out split, and last those that stay, which include the unreadable."""
    numbered = [(number, row) for number, row in enumerate(rows) if row.cells or row.fault]
    if holdout is None:
        return [numbered]
    sides: list[list[_NumberedRow]] = [[] for _ in range(len(holdout.bounds) + 1)]
    staying = len(holdout.bounds)
    for number, row in numbered:
        try:
            side = holdout.side_of(row.cells) if row.cells else staying
            sides[side].append((number, row))
        except BadRow as error:
            sides[staying].append((number, Row(row.line, fault=str(error))))
    return sides


def _columns(numbered: Sequence[_NumberedRow], width: int, lines_before: int) -> Columns:
    rows = [row for _, row in numbered]
    columns: dict[str, Any] = {
        "row": np.array([number for number, _ in numbered], np.int64),
        "line": np.array([row.line for row in rows], np.int64) - lines_before,
        "fault": strings([row.fault for row in rows]),
    }
    nulls = [None] * width  # the cells of an unreadable row
    for position in range(width):
        cells = [(row.cells or nulls)[position] for row in rows]
        texts = [cell if isinstance(cell, str) else orjson.dumps(cell).decode() for cell in cells]
        columns[f"form {position}"] = np.array([_FORM_OF_TYPE[type(cell)] for cell in cells], np.uint8)
        columns[f"cell {position}"] = strings(texts)
    return columns


class ChunkRows(NamedTuple):
    places: Columns  # `row` and `line`, both counted within the chunk, and `fault`, which is empty for a readable row
    cells: Iterator[dict[str, Cell]]  # of each row, by column


def read_chunk(chunk: Blob, wanted: Sequence[str]) -> ChunkRows:
    """`wanted` are the columns that the part was written with, in their order."""
    stored = chunk.view()
    columns = [_stored_cells(stored, position) for position in range(len(wanted))]
    places = {"row": stored["row"], "line": stored["line"], "fault": stored["fault"].to_pylist()}
    cells_by_row = (dict(zip(wanted, cells, strict=True)) for cells in zip(*columns, strict=True))
    return ChunkRows(places, cells_by_row)


def _stored_cells(stored: Columns, position: int) -> list[Cell]:
    cells: list[Any] = stored[f"cell {position}"].to_pylist()
    for index in np.flatnonzero(stored[f"form {position}"] != _TEXT).tolist():
        cells[index] = orjson.loads(cells[index])
    return cells
