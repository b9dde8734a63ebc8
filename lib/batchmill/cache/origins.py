"""Tracing samples and rejected rows back to their files and lines.

A part names a place by two columns. `source` is an index into the `Source`s that the manifest lists with the part, and
`number` counts from that source's offset.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchmill.cache.manifest import Located, Source, Stored
from batchmill.columns.arrays import Array, Columns, Ragged, rows_between
from batchmill.columns.parts import view_part
from batchmill.columns.table import Table
from batchmill.storage.remote_path import normalized, path_of

DataOf = Callable[[Stored], Array]  # gives the bytes of a cache's file
Origin = dict[str, Any]  # as `cache.trace` gives it to users, such as {"file": "train.tsv", "line": 18}

FOLDER = "folder"  # the unit of a source whose number n means the file in the part's column `name n`
WHOLE_FILE = "file"  # the unit of a source whose number n means a file of its `listing`
JOINED = "joined"  # the unit of a source whose numbers run on through the files of its `listing`

KEPT_SOURCE, KEPT_NUMBER = "kept source", "kept number"  # in a part of duplicates: the row that stayed
TEXT_HASH = "text hash"  # in a part of origins: of a sample's input texts, or of each document in a packed row


class Place(NamedTuple):
    file: str
    unit: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}"


def place_in(source: Source, number: int, data_of: DataOf) -> Place:
    """What a part's relative number points to. A whole file starts at its line 1."""
    if not source.listing:
        return Place(source.file, source.unit, source.offset + number)
    listing = view_part(data_of(source.listing))
    if source.unit == JOINED:
        return _place_among(listing, path_of(source.file).parent, source.offset + number)
    name = listing["name"][source.offset + number - 1].as_py()
    return Place(str(path_of(source.file) / name), "line", 1)


def _place_among(listing: Columns, folder: Path, number: int) -> Place:
    """A file has the numbers after its `start`, and the first of them means its line `offset + 1`."""
    at = int(np.searchsorted(listing["start"], number)) - 1
    file = normalized(folder / listing["name"][at].as_py())
    return Place(file, listing["unit"][at].as_py(), int(listing["offset"][at]) + number - int(listing["start"][at]))


@dataclass(frozen=True)
class Reject:
    """A row that the build left out."""

    file: str
    unit: str
    number: int
    row_id: str
    cause: str

    @property
    def explanation(self) -> str:
        """Where in its file the row lies, and why it was left out."""
        place = f"{self.unit} {self.number}"
        if self.row_id:
            place += f" ({self.row_id})"
        return f"{place}: {self.cause}"

    def __str__(self) -> str:
        return f"{self.file}, {self.explanation}"


def read_rejects(columns: Columns, sources: Sequence[Source], data_of: DataOf) -> Iterator[Reject]:
    """Dropped rows have the same form. The cause of a duplicate ends with the place of the row that stayed."""

    def places(source: str, number: str) -> Iterator[Place]:
        for index, relative in zip(columns[source].tolist(), columns[number].tolist(), strict=True):
            yield place_in(sources[index], relative, data_of)

    causes = columns["cause"]
    if KEPT_SOURCE in columns:
        causes = map("{} {}".format, causes, places(KEPT_SOURCE, KEPT_NUMBER))
    for place, row_id, cause in zip(places("source", "number"), columns["id"], causes, strict=True):
        yield Reject(*place, row_id, cause)


def trace(data_of: DataOf, origins: Sequence[Located], position: int) -> list[Origin]:
    """Where one sample came from. The parts of `origins` together have a row for each sample."""
    for located in origins:
        if position < located.part.rows:
            break
        position -= located.part.rows
    row = Table([(data_of(located.part), located.part.rows)]).take(np.array([position]))

    traced: list[Origin] = []
    for index, number in zip(_values(row["source"]), _values(row["number"]), strict=True):
        source = located.sources[index]
        if source.unit == FOLDER:
            traced.append({"file": str(path_of(source.file) / row[f"name {number}"][0])})
        else:
            place = place_in(source, int(number), data_of)
            traced.append({"file": place.file, place.unit: place.number})
    return traced


def stored_text_hashes(data_of: DataOf, origins: Sequence[Located], start: int, stop: int) -> Array | None:
    """Those of the samples from `start` up to `stop`. None if the build kept none."""
    pieces = []
    for located in origins:
        rows = located.part.rows
        if start < rows and stop > 0:
            columns = view_part(data_of(located.part))
            if TEXT_HASH not in columns:
                return None
            pieces.append(_values(rows_between(columns, max(start, 0), min(stop, rows))[TEXT_HASH]))
        start, stop = start - rows, stop - rows
    return np.concatenate(pieces, dtype=np.int64)


def _values(column: Array | Ragged) -> Array:
    """A column of origins is ragged where a sample can have several."""
    return column.values if isinstance(column, Ragged) else column


def in_words(origin: Origin) -> str:
    """Such as "train.tsv, line 18"."""
    places = [f"{unit} {number}" for unit, number in origin.items() if unit != "file"]
    return ", ".join([origin["file"], *places])


def source_rows(data_of: DataOf, origins: Sequence[Located]) -> Array | None:
    """Each sample's row in its split's files, from 0. None unless every sample is one row of a table."""
    pieces = []
    for located in origins:
        columns = view_part(data_of(located.part))
        if "row" not in columns:
            return None
        first_rows = np.array([source.first_row for source in located.sources])
        pieces.append(first_rows[columns["source"]] + columns["row"])
    return np.concatenate(pieces)
