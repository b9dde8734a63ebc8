"""Storing the rows of several small files in shared chunks, whose lines run on from one file to the next."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from batchmill.cache.manifest import Source
from batchmill.cache.origins import JOINED
from batchmill.columns.arrays import strings
from batchmill.pipeline.store import Output
from batchmill.sources.boundaries import MAX_TARGETS
from batchmill.tabular.alike_files import reading_of, summed
from batchmill.tabular.asked import Asked
from batchmill.tabular.index import ChunkWriter, listing_name
from batchmill.tabular.index_facts import ChunkFacts, FileNote, IndexFacts, Share, Tally
from batchmill.tabular.reader import PlannedShard
from batchmill.tabular.row_writing import Filled, RowTaker, numbered_rows
from batchmill.tabular.rows import Found, NumberedRow, Row
from batchmill.tabular.tsv_quotes import SET_QUOTING


@dataclass(frozen=True)
class _HeldFile:
    """It waits for the other files of its chunk."""

    share: Share
    source: Source
    stored: list[NumberedRow]
    rows: int  # with those that are passed over


class Joiner(RowTaker):
    """It runs each file's own shard, and stands in for that shard's output."""

    def __init__(self, out: Output, asked: Asked) -> None:
        super().__init__(out.store, out.device)
        self._out = out
        self._asked = asked
        self._writer = ChunkWriter(out, asked)
        self._sources: list[Source] = []  # of each file so far; the last is being read
        self._held: list[_HeldFile] = []
        self._held_bytes = 0
        self._shares: list[Share] = []
        self._notes: list[FileNote] = []

    def read(self, planned: PlannedShard) -> None:
        """The next file, which this one shard reads whole."""
        number, source = len(self._sources), planned.source
        self._sources.append(source)
        self._notes += [FileNote(number, note.removeprefix(source.file), is_on_quotes=False) for note in planned.notes]
        if line := planned.shard(self).quoted_line:
            self._notes.append(FileNote(number, f", line {source.offset + line}: {SET_QUOTING}", is_on_quotes=True))

    def finish(self) -> IndexFacts:
        self._write_held()
        nothing = Tally(self._asked).facts(Found())
        return replace(nothing, chunks=self._writer.chunks, shares=self._shares, notes=self._notes)

    def take(self, chunks: Iterator[Filled], found: Found) -> IndexFacts:
        first = next(chunks)
        if second := next(chunks, None):  # a compressed file may hold any number of rows
            return self._write_alone(chain([first, second], chunks), found)
        stored = numbered_rows(first.rows, self._asked)
        facts = Tally(self._asked).count(stored).facts(found)
        is_full = self._held_bytes > MAX_TARGETS * self._asked.chunk_bytes
        if self._held and (is_full or reading_of(facts) != reading_of(self._held[0].share.facts)):
            self._write_held()
        self._held.append(_HeldFile(Share(len(self._sources) - 1, facts), self._sources[-1], stored, len(first.rows)))
        self._held_bytes += first.size
        return facts

    def _write_alone(self, chunks: Iterable[Filled], found: Found) -> IndexFacts:
        self._write_held()
        number, source = len(self._sources) - 1, self._sources[-1]
        tally = Tally(self._asked)
        lines_before = 0
        for rows, _ in chunks:
            stored = numbered_rows(rows, self._asked)
            chunk = ChunkFacts(source.offset + lines_before, len(rows), (number, number + 1), source.unit)
            self._writer.write(stored, chunk, lines_before)
            tally.count(stored)
            if rows:
                lines_before = rows[-1].line
        self._shares.append(Share(number, tally.facts(found)))
        return self._shares[-1].facts

    def _write_held(self) -> None:
        if not self._held:
            return
        joined: list[NumberedRow] = []
        file_of: dict[int, int] = {}
        starts = []
        rows_before = lines_before = 0
        for file in self._held:
            starts.append(lines_before)
            joined += [(rows_before + number, Row(lines_before + row.line, *row[1:])) for number, row in file.stored]
            file_of.update(dict.fromkeys(range(rows_before, rows_before + file.rows), file.share.file))
            rows_before += file.rows
            lines_before += max((row.line for _, row in file.stored), default=0)
        self._write_listing(starts)
        files = self._held[0].share.file, self._held[-1].share.file + 1
        self._writer.write(joined, ChunkFacts(0, rows_before, files, JOINED), file_of=file_of)
        self._shares += summed(file.share for file in self._held)
        self._held, self._held_bytes = [], 0

    def _write_listing(self, starts: list[int]) -> None:
        """Names start at the first file's folder, so the result holds wherever the files are moved to."""
        sources = [file.source for file in self._held]
        folder = os.path.dirname(sources[0].file)  # noqa: PTH120 (`relpath` takes text)
        listing = {
            "name": strings([os.path.relpath(source.file, folder) for source in sources]),
            "unit": strings([source.unit for source in sources]),
            "start": np.array(starts, np.int64),
            "offset": np.array([source.offset for source in sources], np.int64),
        }
        self._out.part(listing_name(len(self._writer.chunks)), listing)
