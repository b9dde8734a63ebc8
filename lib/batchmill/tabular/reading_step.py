"""The first step of a split: each of its files goes to a reader."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from batchmill.pipeline import handles
from batchmill.pipeline.listings import with_listing
from batchmill.pipeline.stage import Results
from batchmill.recipe.file_keys import ListedLater
from batchmill.sources.inputs import refuse_lfs_pointer
from batchmill.tabular.format_keys import chosen_reader
from batchmill.tabular.index import LISTING, IndexFacts, attachments_name, part_name
from batchmill.tabular.reader import PlannedShard, TableFile
from batchmill.tabular.steps import Chunk, FileFacts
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
                offset = planned.source.offset + chunk.lines_before
                source = planned.source.model_copy(update={"offset": offset, "first_row": first_row})
                if LISTING in done.blobs:
                    source = with_listing(source, done.blobs[LISTING])
                attachments = done.blobs.get(attachments_name(number))
                chunks.append(Chunk(done.blobs[part_name(number, side)], source, attachments))
                first_row += chunk.rows
        return [chunk for chunk in chunks if chunk.blob.rows]

    def facts(self, results: Results) -> list[FileFacts]:
        return [FileFacts(planned.source.file, done.facts) for planned, done in self._finished(results)]

    def notes(self, results: Results) -> list[str]:
        """On lines above a header, and files that look quoted where `quoting` is not settled."""
        on_headers = dict.fromkeys(note for planned in self._planned for note in planned.notes)
        if self._tables[0].reading.quoting is not None:
            return list(on_headers)
        on_quotes: dict[str, str] = {}  # one for each file
        for planned, done in self._finished(results):
            if line := done.facts.quoted_line:
                file = planned.source.file
                on_quotes.setdefault(file, f"{file}, line {planned.source.offset + line}: {SET_QUOTING}")
        return [*on_headers, *on_quotes.values()]

    def _finished(self, results: Results) -> Iterator[tuple[PlannedShard, handles.Finished[IndexFacts]]]:
        return zip(self._planned, self.stage.finished(results), strict=True)

    @cached_property
    def _planned(self) -> list[PlannedShard]:
        """The files are first read here, when the stage lists its shards, so that making a plan stays quick."""
        return [planned for table in self._tables for planned in _shards_of(table)]


def _shards_of(table: TableFile) -> Iterable[PlannedShard]:
    if not isinstance(table.path, ListedLater):
        refuse_lfs_pointer(table.path)
    return chosen_reader(table.path, table.reading).shards(table)
