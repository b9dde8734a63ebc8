"""The first step of a split: each of its files goes to a reader."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from batchmill.cache.manifest import Source
from batchmill.pipeline import handles
from batchmill.pipeline.listings import with_listing
from batchmill.pipeline.stage import Results
from batchmill.tabular.file_groups import planned_shards
from batchmill.tabular.index import LISTING, attachments_name, listing_name, part_name
from batchmill.tabular.index_facts import ChunkFacts, IndexFacts
from batchmill.tabular.reader import PlannedShard, TableFile
from batchmill.tabular.steps import Chunk, FileFacts, by_file
from batchmill.tabular.tsv_quotes import SET_QUOTING


class ReadingStep:
    def __init__(self, name: str, tables: Sequence[TableFile], check: handles.Check) -> None:
        self._tables = tables
        self.stage = handles.listed(
            name,
            "index",
            lambda _: [planned.shard for planned in self._planned],
            facts=IndexFacts,
            version=3,
            check=check,
        )

    def chunks(self, results: Results, side: int = 0) -> list[Chunk]:
        chunks = []
        first_row = 0
        for planned, done in self._finished(results):
            for number, chunk in enumerate(done.facts.chunks):
                source = _source_of(planned, chunk, first_row)
                if listing := done.blobs.get(listing_name(number), done.blobs.get(LISTING)):
                    source = with_listing(source, listing)
                attachments = done.blobs.get(attachments_name(number))
                chunks.append(Chunk(done.blobs[part_name(number, side)], source, attachments, planned.files))
                first_row += chunk.rows
        return [chunk for chunk in chunks if chunk.blob.rows]

    def facts(self, results: Results) -> list[FileFacts]:
        finished = self._finished(results)
        return [one for planned, done in finished for one in by_file(done.facts, planned.source.file, planned.files)]

    def first_files(self, results: Results) -> dict[str, str]:
        """For each file of a group, the first of its chunk, whose facts stand for it."""
        firsts: dict[str, str] = {}
        for planned, done in self._finished(results):
            for start, stop in filter(None, (chunk.files for chunk in done.facts.chunks)):
                firsts.update(dict.fromkeys(planned.files[start:stop], planned.files[start]))
        return firsts

    def notes(self, results: Results) -> list[str]:
        """On lines above a header, and files that look quoted where `quoting` is not settled."""
        on_headers: list[str] = []
        on_quotes: dict[str, str] = {}  # one for each file
        for planned, done in self._finished(results):
            on_headers += planned.notes
            if line := done.facts.quoted_line:
                file = planned.source.file
                on_quotes.setdefault(file, f"{file}, line {planned.source.offset + line}: {SET_QUOTING}")
            for note in done.facts.notes:
                file = planned.files[note.file]
                if note.is_on_quotes:
                    on_quotes[file] = file + note.text
                else:
                    on_headers.append(file + note.text)
        is_settled = self._tables[0].reading.quoting is not None
        return [*dict.fromkeys(on_headers), *(() if is_settled else on_quotes.values())]

    def _finished(self, results: Results) -> Iterator[tuple[PlannedShard, handles.Finished[IndexFacts]]]:
        return zip(self._planned, self.stage.finished(results), strict=True)

    @cached_property
    def _planned(self) -> list[PlannedShard]:
        """The files are first read here, when the stage lists its shards, so that making a plan stays quick."""
        return planned_shards(self._tables)


def _source_of(planned: PlannedShard, chunk: ChunkFacts, first_row: int) -> Source:
    if chunk.files is None:
        offset = planned.source.offset + chunk.lines_before
        return planned.source.model_copy(update={"offset": offset, "first_row": first_row})
    return Source(file=planned.files[chunk.files[0]], unit=chunk.unit, offset=chunk.lines_before, first_row=first_row)
