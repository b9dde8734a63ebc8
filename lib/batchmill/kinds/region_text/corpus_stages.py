"""The first stage of a split, which reads its corpus, and the ledger of its bad rows."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import cast

from batchmill.cache.manifest import Source
from batchmill.errors import counted
from batchmill.kinds.region_text import corpus
from batchmill.kinds.region_text.corpus import LineidxFacts, SpanFacts
from batchmill.kinds.region_text.corpus_yaml import read_corpus
from batchmill.kinds.region_text.needed_files import LocatedGroup
from batchmill.kinds.region_text.notes import describe_left_out, oddity_notes
from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.kinds.region_text.selection import SelectionFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Finished
from batchmill.pipeline.ledger import REJECTS, SplitLedger
from batchmill.pipeline.stage import LocatedBlob, Results, Shard
from batchmill.sources.inputs import Inputs, Span

CORPUS_SHARD_BYTES = 1 << 20


class CorpusIndex:
    """The stage that indexes one split's corpus. It has a shard for each span, and a last one for any .lineidx."""

    def __init__(self, split: str, recipe: RegionTextRecipe, inputs: Inputs) -> None:
        self.split = split
        self._chunks = recipe.splits[split].chunks
        self._max_bad_rows = recipe.max_bad_rows
        self._inputs = inputs
        self._corpus = read_corpus(recipe.splits[split], inputs)
        self._lineidx = self._corpus.tsv.with_suffix(".lineidx")
        either = cast(type[SpanFacts | LineidxFacts], SpanFacts | LineidxFacts)  # to mypy, a union is no class
        self.stage = handles.listed(
            f"index corpus {split}", "index", self._shards, facts=either, version=2, check=self._check
        )

    @cached_property
    def spans(self) -> list[Span]:
        return self._inputs.spans(self._corpus.tsv, CORPUS_SHARD_BYTES, only_lf=True)

    @cached_property
    def sources(self) -> list[Source]:
        return [Source(file=str(span.path), offset=span.lines_before) for span in self.spans]

    def groups_by_span(self, results: Results) -> Iterator[list[LocatedGroup]]:
        for span, facts in zip(self.spans, self._span_facts(results), strict=True):
            yield [LocatedGroup(group, self._corpus, span.lines_before) for group in facts.groups]

    def ledger(self, results: Results, selection: Finished[SelectionFacts] | None = None) -> SplitLedger:
        """The bad rows are the unreadable ones, and those that a later selection left out."""
        rejects = []
        for number, unreadable in enumerate(self.stage.blobs(results, REJECTS)):
            sources = [self.sources[number]]
            rejects.append(LocatedBlob(unreadable, sources))
            if selection:
                rejects.append(LocatedBlob(selection.blobs[f"{REJECTS} {number}"], sources))
        kept = selection.facts.kept if selection else self._count_rows(results, "ids")
        return SplitLedger(self.split, kept, rejects)

    def notes(self, results: Results) -> Iterator[str]:
        span_facts = self._span_facts(results)
        if left_out := describe_left_out(span_facts, bool(self._chunks)):
            yield f"split `{self.split}` {left_out}"
        yield from oddity_notes(self._corpus.tsv, self.spans, span_facts)

        rows = self._count_rows(results, "ids") + self._count_rows(results, REJECTS)
        rows += sum(facts.left_out for facts in span_facts)
        last = self.stage.all_facts(results)[-1]
        if isinstance(last, LineidxFacts) and last.offsets != rows:
            yield f"{self._lineidx} lists {counted(last.offsets, 'row')}, but all {rows:,} of the TSV are read"

    def _shards(self, _: Results) -> Iterator[Shard]:
        chunked = {name: dataset.is_chunked for name, dataset in self._corpus.datasets.items()}
        for span in self.spans:
            yield partial(corpus.index_corpus, span=span, chunked=chunked, chunks=self._chunks)
        if self._lineidx.is_file():
            yield partial(corpus.count_offsets, lineidx=self._inputs.file(self._lineidx))

    def _check(self, results: Results) -> None:
        why = describe_left_out(self._span_facts(results), bool(self._chunks)) or "is empty"
        self.ledger(results).check(self._max_bad_rows, if_empty=f"keeps no row of {self._corpus.tsv}: it {why}.")

    def _span_facts(self, results: Results) -> list[SpanFacts]:
        return [facts for facts in self.stage.all_facts(results) if isinstance(facts, SpanFacts)]

    def _count_rows(self, results: Results, blob_name: str) -> int:
        return sum(blob.rows for blob in self.stage.blobs(results, blob_name))
