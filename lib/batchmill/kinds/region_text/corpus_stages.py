"""The stage that indexes one split's corpus, and what later stages ask of its results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from batchmill.cache.manifest import Source
from batchmill.errors import InputError, counted, quoted
from batchmill.kinds.region_text.corpus import ODDITIES, count_offsets, index_corpus
from batchmill.kinds.region_text.corpus_yaml import read_corpus
from batchmill.kinds.region_text.needed_files import Group
from batchmill.kinds.region_text.recipe import Split
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import LocatedBlob, Results, Shard, Stage
from batchmill.pipeline.store import Receipt
from batchmill.sources.inputs import Inputs, Span

SHARD_BYTES = 1 << 20


class CorpusIndex:
    def __init__(self, name: str, split: Split, max_bad_rows: float, inputs: Inputs) -> None:
        self._name, self._chunks, self._max_bad_rows, self._inputs = name, split.chunks, max_bad_rows, inputs
        self._corpus = read_corpus(split, inputs)
        self._lineidx = self._corpus.file.with_suffix(".lineidx")
        self.stage = Stage(f"index corpus {name}", "index", self._list_shards, version=2, check=self._check)

    @cached_property
    def spans(self) -> list[Span]:
        return self._inputs.spans(self._corpus.file, SHARD_BYTES, only_lf=True)

    @cached_property
    def sources(self) -> list[Source]:
        return [Source(file=str(span.path), offset=span.lines_before) for span in self.spans]

    def shards(self, results: Results) -> Sequence[Receipt]:
        return results[self.stage.name][: len(self.spans)]

    def groups(self, results: Results) -> Iterator[list[Group]]:
        for span, shard in zip(self.spans, self.shards(results), strict=True):
            yield [Group(self._corpus, span.lines_before, facts) for facts in shard.facts["groups"]]

    def rejects(self, results: Results, selection: Receipt | None = None) -> list[LocatedBlob]:
        """Unreadable rows, and those that a later selection left out."""
        found = []
        for number, (source, shard) in enumerate(zip(self.sources, self.shards(results), strict=True)):
            blobs = [shard.blobs["rejects"], *([selection.blobs[f"rejects {number}"]] if selection else [])]
            found += [LocatedBlob(blob, [source]) for blob in blobs]
        return found

    def notes(self, results: Results) -> Iterator[str]:
        shards = self.shards(results)
        if left_out := self._left_out(shards):
            yield f"split `{self._name}` {left_out}"
        for name, said in ODDITIES.items():
            pairs = zip(self.spans, shards, strict=True)
            if found := [(span, shard.facts[name]) for span, shard in pairs if name in shard.facts]:
                span, first = found[0]
                total = counted(sum(own["rows"] for _, own in found), "row")
                yield f"{self._corpus.file}, line {span.lines_before + first['first']}: {said}, in {total}"
        rows = sum(shard.blobs["ids"].rows + shard.blobs["rejects"].rows + shard.facts["left_out"] for shard in shards)
        for lineidx in results[self.stage.name][len(shards) :]:
            if (offsets := lineidx.facts["offsets"]) != rows:
                yield f"{self._lineidx} lists {counted(offsets, 'row')}, but all {rows:,} of the TSV are read"

    def _list_shards(self, _: Results) -> Iterator[Shard]:
        chunked = {name: dataset.chunked for name, dataset in self._corpus.datasets.items()}
        yield from (partial(index_corpus, span=span, chunked=chunked, chunks=self._chunks) for span in self.spans)
        if self._lineidx.is_file():
            yield partial(count_offsets, lineidx=self._inputs.file(self._lineidx))

    def _check(self, results: Results) -> None:
        shards = self.shards(results)
        kept = sum(shard.blobs["ids"].rows for shard in shards)
        check_bad_rows(self._name, kept, self.rejects(results), self._max_bad_rows)
        if not kept:
            why = self._left_out(shards) or "is empty"
            raise InputError(f"split `{self._name}` keeps no row of {self._corpus.file}: it {why}.")

    def _left_out(self, shards: Sequence[Receipt]) -> str | None:
        if not (total := sum(shard.facts["left_out"] for shard in shards)):
            return None
        counts = sum((Counter(shard.facts["left_out_of"]) for shard in shards), Counter[str]())
        named = ", ".join(f"{count:,} of {quoted(dataset)}" for dataset, count in counts.most_common(10))
        return f"passes over {counted(total, 'row')} outside `corpus`{' or `chunks`' * bool(self._chunks)}: {named}"
