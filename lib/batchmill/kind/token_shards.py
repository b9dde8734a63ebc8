"""The shards of a kind whose samples are tokens made from the rows of a table. `token_plan` declares their stages.

The kind writes the tokenize shard, around a `ChunkWork`. The batch shard here then joins its samples into parts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns, Ragged, rows_between
from batchmill.columns.packing import best_fit
from batchmill.columns.rows import join_rows, take_rows
from batchmill.pipeline.ledger import ORIGINS, bad_lines, packed_origins
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.carry import Carried, carried_columns, typed_columns
from batchmill.tabular.cells import Cell
from batchmill.tabular.index import DROPPED, read_chunk

SAMPLES = "samples"
SIZES = "sizes"  # the blob with each sample's size and hash, by which the batch step's parts are cut
PLACES = "places"  # the blob with each sample's line, row, text hash and carried cells
DOCUMENTS = "documents"  # a column of packed rows, with the length of each sample in them
CUT = "cut"  # the topic of rows that lost tokens
VALUE_BYTES = 4  # what a token weighs in the size of a part


@dataclass(frozen=True)
class TableChunk:
    """A tokenize shard's rows."""

    blob: Blob
    wanted: Sequence[str]
    carried: Sequence[str]


class Finding(NamedTuple):
    rows: int
    first_line: int


@dataclass(frozen=True)
class ChunkFacts:
    kept_rows: int
    findings: dict[str, Finding]  # by topic
    totals: dict[str, int]  # the values in each ragged column


class ChunkWork:
    """The account of one chunk's rows, each known by its index. Every row must become samples, be bad or be dropped."""

    def __init__(self, chunk: TableChunk) -> None:
        self._carried = chunk.carried
        self._places, cells = read_chunk(chunk.blob, chunk.wanted)
        self._cells = list(cells)
        self._faults = {row: fault for row, fault in enumerate(self._places["fault"]) if fault}
        self._dropped: dict[int, str] = {}
        self._findings: dict[str, set[int]] = {}

    def rows(self) -> Iterator[tuple[int, Mapping[str, Cell]]]:
        """Those that are neither bad nor dropped so far."""
        for row, cells in enumerate(self._cells):
            if row not in self._faults and row not in self._dropped:
                yield row, cells

    def reject(self, row: int, cause: str) -> None:
        self._faults.setdefault(row, cause)

    def drop(self, row: int, cause: str) -> None:
        """Leave a row out on purpose."""
        self._dropped.setdefault(row, cause)

    def note(self, row: int, topic: str) -> None:
        """Count a row for a note of the build, which can also name the first such row."""
        self._findings.setdefault(topic, set()).add(row)

    def write(
        self, out: Output, samples: Columns, row_of_sample: Sequence[int], text_hashes: Array, part_scale: int = 1
    ) -> ChunkFacts:
        """`samples` are the final columns, in the rows' order. Those of rows that are bad or dropped are left out.

        `text_hashes` has a number for each sample's input texts. `part_scale` makes the parts of the cache that many
        times as large.
        """
        gone = {*self._faults, *self._dropped}
        kept = np.array([sample for sample, row in enumerate(row_of_sample) if row not in gone], np.int64)
        rows = np.array(row_of_sample, np.int64)[kept]
        kept_rows = set(rows.tolist())
        assert len(kept_rows) + len(gone) == len(self._cells), "a row has vanished"

        columns = take_rows(samples, kept) if len(kept) < len(row_of_sample) else samples
        places = {name: self._places[name][rows] for name in ("line", "row")}
        places[TEXT_HASH] = text_hashes[kept]
        out.part(SAMPLES, columns)
        sizes = _sizes(columns)
        out.part(SIZES, {**sizes, "bytes": sizes["bytes"] // part_scale})
        out.part(PLACES, places | carried_columns([self._cells[row] for row in rows.tolist()], self._carried))
        bad_lines(self._faults, self._places["line"]).write_rejects(out)
        dropped = {row: cause for row, cause in self._dropped.items() if row not in self._faults}
        bad_lines(dropped, self._places["line"]).write_rejects(out, DROPPED)

        noted = {topic: own - gone for topic, own in self._findings.items()}
        findings = {
            topic: Finding(len(own), int(self._places["line"][min(own)])) for topic, own in noted.items() if own
        }
        totals = {name: len(column.values) for name, column in columns.items() if isinstance(column, Ragged)}
        return ChunkFacts(len(kept_rows), findings, totals)


def _sizes(columns: Columns) -> Columns:
    """The first ragged column gives each sample its hash."""
    ragged = [column for column in columns.values() if isinstance(column, Ragged)]
    values = ragged[0].values.astype(np.int32)
    hashes = [xxh3_64_intdigest(values[start:stop].data) >> 32 for start, stop in pairwise(ragged[0].offsets.tolist())]
    return {"bytes": VALUE_BYTES * sum(column.lengths for column in ragged), "hash": np.array(hashes, np.uint32)}


@dataclass(frozen=True)
class Run:
    """Some samples of one tokenize shard."""

    samples: Blob
    places: Blob
    start: int
    stop: int


@shard("kind.join_samples")
def join_samples(out: Output, *, runs: Sequence[Run], carried: Sequence[Carried], pack_to: int | None) -> None:
    """One part of a split's table."""
    samples = join_rows([rows_between(run.samples.view(), run.start, run.stop) for run in runs])
    places = join_places([rows_between(run.places.view(), run.start, run.stop) for run in runs])
    origins = origins_of(places)
    if pack_to is None:
        out.part(SAMPLES, {**samples, **typed_columns(places, carried)})
        out.part(ORIGINS, origins)
        return
    packed, held = pack(samples, pack_to)
    out.part(SAMPLES, packed)
    out.part(ORIGINS, packed_origins(origins, held))


def join_places(pieces: Sequence[Columns]) -> Columns:
    """The line, row, text hash and carried cells of a part's samples. Each piece is a `source` of its origins."""
    sources = np.arange(len(pieces)).repeat([len(piece["line"]) for piece in pieces])
    return {**join_rows(pieces), "source": sources}


def origins_of(places: Columns) -> Columns:
    return {"source": places["source"], "number": places["line"], "row": places["row"], TEXT_HASH: places[TEXT_HASH]}


class Packed(NamedTuple):
    columns: Columns
    samples: Ragged  # those that each row holds


def pack(samples: Columns, length: int) -> Packed:
    """Fill rows with whole samples, none of which is longer than a row. All columns are ragged, and `ids` counts."""
    lengths = samples["ids"].lengths
    held = Ragged.from_rows(best_fit(lengths.tolist(), length), np.int64)
    columns = {DOCUMENTS: Ragged(lengths[held.values], held.offsets)}
    for name, column in samples.items():
        ordered = column.take(held.values)
        columns[name] = Ragged(ordered.values, ordered.offsets[held.offsets])
    return Packed(columns, held)
