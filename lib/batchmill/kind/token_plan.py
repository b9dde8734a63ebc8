"""The stages of a kind whose samples are tokens made from the rows of a table.

tokenizer, tables -> tokenize (the kind's own shard, for each chunk) -> batch (for each part)
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from batchmill.cache.manifest import StepCount
from batchmill.cache.origins import Place
from batchmill.kind.token_shards import CUT, PLACES, SAMPLES, SIZES, ChunkFacts, Run, TableChunk, join_samples
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.handles import Check, Handle
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.listings import stored_place
from batchmill.pipeline.part_cuts import Slice, cut_parts
from batchmill.pipeline.stage import CacheSpec, Cleaned, LocatedBlob, Plan, Results, Shard, SplitSpec
from batchmill.sources.inputs import Inputs
from batchmill.tabular.carry import Carry
from batchmill.tabular.index import DROPPED
from batchmill.tabular.options import TableRecipe
from batchmill.tabular.steps import Chunk
from batchmill.tabular.tables import GETS_NO_ROW, Tables
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.traits import Traits, save_tokenizer


class Noted(NamedTuple):
    rows: int
    first: Place


@dataclass(frozen=True)
class Tally:
    """What the tokenize shards of one split have found."""

    findings: Mapping[str, Noted]  # by topic
    totals: Mapping[str, int]  # the values in each ragged column


@dataclass(frozen=True)
class Description:
    """What only the kind knows of its cache."""

    info: Mapping[str, Any]
    batch_keys: Mapping[str, Mapping[str, str]]  # by split
    notes: Sequence[str] = ()
    loose_info: Mapping[str, Any] | None = None  # shown in `info`, but not in the digest


@dataclass(frozen=True)
class TokenKind:
    """A kind's own part of such a build. Its functions get the results of the tokenizer and of the tables."""

    tokenizer: Handle[Any]  # its blobs become the cache's files
    tables: Tables
    shards: Callable[[Results, str, Sequence[Chunk]], Iterable[Shard]]  # for a split's chunks, without `chunk`
    describe: Callable[[Results, Mapping[str, Tally]], Description]
    version: int = 2  # of the tokenize shard
    libraries: Sequence[str] = ("tokenizers",)
    pack_to: Callable[[Results], int | None] = lambda _: None  # the length of a packed row


def tokenizer_stage(name: str, inputs: Inputs, check: Check | None = None) -> Handle[Traits]:
    """For a kind that needs no more of its tokenizer than `Traits`."""
    files = handles.later(lambda _: hub_tokenizer.source_files(name, inputs))
    return handles.each(
        "tokenizer", "tokenize", save_tokenizer, files=files, version=2, libraries=hub_tokenizer.LIBRARIES, check=check
    )


def plan_tokens(recipe: TableRecipe, kind: TokenKind) -> Plan:
    splits = {name: _SplitStages(name, recipe, kind) for name in recipe.splits}
    stages = [kind.tokenizer, *kind.tables.stages]
    stages += [split.tokenize for split in splits.values()]
    stages += [split.batch for split in splits.values()]
    return handles.plan_of(stages, partial(_cache_spec, kind, splits))


class _SplitStages:
    def __init__(self, name: str, recipe: TableRecipe, kind: TokenKind) -> None:
        self._name = name
        self._recipe = recipe
        self._kind = kind
        self._index = kind.tables.indexes[name]
        self._parts: list[list[Slice]] = []  # once the batch stage has listed its shards
        before = [kind.tokenizer, *kind.tables.stages]
        self.tokenize = handles.listed(
            f"tokenize {name}",
            "tokenize",
            self._tokenize_shards,
            facts=ChunkFacts,
            needs=before,
            version=kind.version,
            libraries=kind.libraries,
            check=self._check,
        )
        self.batch = handles.listed(
            f"batch {name}", "batch", self._batch_shards, facts=NoFacts, needs=[*before, self.tokenize], version=2
        )

    def _tokenize_shards(self, results: Results) -> Iterator[Shard]:
        Carry(self._kind.tables.indexes, results)  # only to refuse a misspelt column before the long work
        chunks = self._index.chunks(results, self._name)
        for chunk, own in zip(chunks, self._kind.shards(results, self._name, chunks), strict=True):
            yield partial(own, chunk=TableChunk(chunk.blob, self._index.wanted, self._index.carried))

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        blobs = [receipt.blobs for receipt in results[self.tokenize.name]]
        carried = Carry(self._kind.tables.indexes, results).columns(self._name)
        self._parts = cut_parts([own[SIZES] for own in blobs])
        for part in self._parts:
            runs = [Run(blobs[shard][SAMPLES], blobs[shard][PLACES], start, stop) for shard, start, stop in part]
            yield partial(join_samples, runs=runs, carried=carried, pack_to=self._kind.pack_to(results))

    def located(self, results: Results, name: str) -> list[LocatedBlob]:
        sources = [[chunk.source] for chunk in self._index.chunks(results, self._name)]
        return self.tokenize.located(results, name, sources)

    def _ledger(self, results: Results) -> SplitLedger:
        kept = sum(facts.kept_rows for facts in self.tokenize.all_facts(results))
        return SplitLedger(self._name, kept, self.located(results, REJECTS))

    def _check(self, results: Results) -> None:
        if_empty = GETS_NO_ROW
        for located in reversed(self.located(results, DROPPED)):
            if located.blob.rows:
                if_empty = f"has no row left. The first was {located.blob.read()['cause'][0]}."
        self._ledger(results).check(self._recipe.max_bad_rows, if_empty=if_empty)

    def tally(self, results: Results) -> Tally:
        findings: dict[str, Noted] = {}
        totals = Counter[str]()
        for chunk, facts in zip(self._index.chunks(results, self._name), self.tokenize.all_facts(results), strict=True):
            totals.update(facts.totals)
            for topic, (rows, line) in facts.findings.items():
                so_far = findings.get(topic) or Noted(0, stored_place(chunk.source, line))
                findings[topic] = Noted(so_far.rows + rows, so_far.first)
        return Tally(findings, totals)

    def spec(self, results: Results, batch_keys: Mapping[str, str], tally: Tally) -> SplitSpec:
        chunks = self._index.chunks(results, self._name)
        sources = ([chunks[piece.shard].source for piece in part] for part in self._parts)
        cut = tally.findings[CUT].rows if CUT in tally.findings else 0
        return self._ledger(results).spec(batch_keys, self.batch.located(results, ORIGINS, sources), cut)

    def cleaned(self, results: Results, before: Cleaned | None) -> Cleaned | None:
        """With the rows that the kind itself has dropped."""
        parts = self.located(results, DROPPED)
        dropped = sum(part.blob.rows for part in parts)
        if not dropped:
            return before
        kept = self._ledger(results).kept
        earlier = before or Cleaned([StepCount(step="read", rows=kept + dropped, dropped=0)], [])
        return Cleaned(
            [*earlier.counts, StepCount(step="tokenize", rows=kept, dropped=dropped)], [*earlier.dropped, *parts]
        )


def _cache_spec(kind: TokenKind, splits: Mapping[str, _SplitStages], results: Results) -> CacheSpec:
    tallies = {name: split.tally(results) for name, split in splits.items()}
    described = kind.describe(results, tallies)
    carry = Carry(kind.tables.indexes, results)
    of_tables = kind.tables.cleaned(results)
    cleaned = {name: split.cleaned(results, of_tables.get(name)) for name, split in splits.items()}
    specs = {}
    for name, split in splits.items():
        specs[name] = split.spec(results, carry.with_batch_keys(name, described.batch_keys[name]), tallies[name])
    return CacheSpec(
        info=described.info,
        splits=specs,
        tables={name: split.batch.blobs(results, SAMPLES) for name, split in splits.items()},
        files=kind.tokenizer.only(results).blobs,
        notes=list(dict.fromkeys([*kind.tables.notes(results), *carry.notes(), *described.notes])),
        augment_info=described.loose_info or {},
        cleaned={name: own for name, own in cleaned.items() if own},
    )
