"""From relative positions back to files and lines: the origins of samples, and the rows left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.cache.manifest import Located, Source, Stored
from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.columns.parts import view_part
from batchmill.columns.table import Table

DataOf = Callable[[Stored], Array]

FOLDER = "folder"  # the unit of a source whose number n means the file in the part's column `name n`


@dataclass(frozen=True)
class Reject:
    file: str
    unit: str
    number: int
    row_id: str
    cause: str

    @property
    def explanation(self) -> str:
        """The cause, for a reader who is given the file and the number apart."""
        return f"{self.unit} {self.number}{f' ({self.row_id})' if self.row_id else ''}: {self.cause}"

    def __str__(self) -> str:
        return f"{self.file}, {self.explanation}"


def reject_columns(rejects: Sequence[tuple[int, int, str, str]]) -> Columns:
    """The part that lists rejects, from each one's source, relative number, id and cause."""
    return {
        "source": np.array([reject[0] for reject in rejects], np.int64),
        "number": np.array([reject[1] for reject in rejects], np.int64),
        "id": [reject[2] for reject in rejects],
        "cause": [reject[3] for reject in rejects],
    }


def read_rejects(columns: Columns, sources: Sequence[Source]) -> Iterator[Reject]:
    rows = zip(columns["source"].tolist(), columns["number"].tolist(), columns["id"], columns["cause"], strict=True)
    for index, number, row_id, cause in rows:
        source = sources[index]
        yield Reject(source.file, source.unit, source.offset + number, row_id, cause)


def trace(data_of: DataOf, origins: Sequence[Located], position: int) -> list[dict[str, Any]]:
    """The origins of one sample: `source` and `number` have a row for each sample, ragged if it can have several."""
    for located in origins:
        if position < located.part.rows:
            break
        position -= located.part.rows
    row = Table([(data_of(located.part), located.part.rows)]).take(np.array([position]))
    indices, numbers = (
        row[name].values if isinstance(row[name], Ragged) else row[name] for name in ("source", "number")
    )
    sources = [located.sources[index] for index in indices]
    return [
        {"file": str(Path(source.file, row[f"name {number}"][0]))}
        if source.unit == FOLDER
        else {"file": source.file, source.unit: source.offset + int(number)}
        for source, number in zip(sources, numbers, strict=True)
    ]


def in_words(origin: dict[str, Any]) -> str:
    return ", ".join([origin["file"], *(f"{unit} {number}" for unit, number in origin.items() if unit != "file")])


def source_rows(data_of: DataOf, origins: Sequence[Located]) -> Array | None:
    """Each sample's row in its split's files, from 0; None unless a sample is one row."""
    pieces = []
    for located in origins:
        if "row" not in (columns := view_part(data_of(located.part))):
            return None
        pieces.append(np.array([source.first_row for source in located.sources])[columns["source"]] + columns["row"])
    return np.concatenate(pieces)
