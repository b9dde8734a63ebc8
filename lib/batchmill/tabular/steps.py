"""The steps that a split's rows pass through: reading, and then any cleaning. Each leaves the rows in chunks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from batchmill.cache.manifest import Source
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Check, Handle
from batchmill.pipeline.stage import LocatedBlob, Results, Shard, Stage
from batchmill.pipeline.store import Blob
from batchmill.tabular.index import DROPPED, IndexFacts, attachments_name, part_name


@dataclass(frozen=True)
class Chunk:
    """Some rows of a split, for `read_chunk`."""

    blob: Blob
    source: Source
    attachments: Blob | None = None  # the files that its cells hold


ShardsOfChunks = Callable[[Results, Sequence[Chunk]], Iterable[Shard]]


class FileFacts(NamedTuple):
    file: str
    facts: IndexFacts  # of one shard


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
        for before, receipt in zip(self._before.chunks(results), results[self.stage.name], strict=True):
            attachments = receipt.blobs.get(attachments_name(0), before.attachments)
            chunks.append(Chunk(receipt.blobs[part_name(0, side)], before.source, attachments))
        return [chunk for chunk in chunks if chunk.blob.rows]

    def facts(self, results: Results) -> list[FileFacts]:
        pairs = zip(self._before.chunks(results), self.stage.all_facts(results), strict=True)
        return [FileFacts(chunk.source.file, facts) for chunk, facts in pairs]

    def dropped(self, results: Results) -> list[LocatedBlob]:
        return self.stage.located(results, DROPPED, ([chunk.source] for chunk in self._before.chunks(results)))
