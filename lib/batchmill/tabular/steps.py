"""The steps that a split's rows pass through: reading, and then any cleaning. Each leaves the rows in chunks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from batchmill.cache.manifest import Source
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Check, Handle
from batchmill.pipeline.stage import LocatedBlob, Results, Shard, Stage
from batchmill.pipeline.store import Blob
from batchmill.tabular.index import DROPPED, attachments_name, part_name
from batchmill.tabular.index_facts import IndexFacts


@dataclass(frozen=True)
class Chunk:
    """Some rows of a split, for `read_chunk`."""

    blob: Blob
    source: Source
    attachments: Blob | None = None  # the files that its cells hold
    files: Sequence[str] = ()  # of the group of small files that it comes from
    first: int | None = None  # among those, where cleaning has cut the chunk that was read

    @property
    def file(self) -> str:
        """The first of its files. They are all read alike, and its facts stand for them."""
        return self.source.file if self.first is None else self.files[self.first]


ShardsOfChunks = Callable[[Results, Sequence[Chunk]], Iterable[Shard]]


class FileFacts(NamedTuple):
    file: str
    facts: IndexFacts  # of one shard


def by_file(facts: IndexFacts, file: str, group: Sequence[str]) -> list[FileFacts]:
    """One shard's own facts, and those of its group's files if it has one."""
    return [FileFacts(file, facts), *(FileFacts(group[share.file], share.facts) for share in facts.shares)]


class Step(Protocol):
    stage: Handle[IndexFacts]

    def chunks(self, results: Results, side: int = 0) -> list[Chunk]:
        """Those that hold rows, in order. Only a step that holds splits out has several sides."""

    def facts(self, results: Results) -> list[FileFacts]: ...


class CleaningStep:
    """A stage with one shard for each chunk of the step before it. Rows keep their lines and numbers."""

    def __init__(
        self,
        name: str,
        before: Step,
        shards: ShardsOfChunks,
        needs: Sequence[Stage],
        check: Check | None = None,
    ) -> None:
        self._before = before
        self.stage = handles.listed(
            name,
            "index",
            lambda results: shards(results, before.chunks(results)),
            facts=IndexFacts,
            needs=needs,
            check=check,
        )

    def chunks(self, results: Results, side: int = 0) -> list[Chunk]:
        chunks = []
        for before, done in zip(self._before.chunks(results), self.stage.finished(results), strict=True):
            for number, chunk in enumerate(done.facts.chunks):
                attachments = done.blobs.get(attachments_name(number), before.attachments)
                first = chunk.files[0] if chunk.files else None
                chunks.append(
                    Chunk(done.blobs[part_name(number, side)], before.source, attachments, before.files, first)
                )
        return [chunk for chunk in chunks if chunk.blob.rows]

    def facts(self, results: Results) -> list[FileFacts]:
        pairs = zip(self._before.chunks(results), self.stage.all_facts(results), strict=True)
        return [one for chunk, facts in pairs for one in by_file(facts, chunk.file, chunk.files)]

    def dropped(self, results: Results) -> list[LocatedBlob]:
        return self.stage.located(results, DROPPED, ([chunk.source] for chunk in self._before.chunks(results)))
