"""The stages of a region_text build, and what the cache takes from them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np

from batchmill.cache.manifest import Source
from batchmill.cache.origins import TEXT_HASH
from batchmill.errors import counted
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.region_text import batching, corpus, decoding, indexing, tables, tokenizing
from batchmill.kinds.region_text.batching import LinkFacts, Piece, SearchedFile, SelectionFacts
from batchmill.kinds.region_text.corpus import LineidxFacts, SpanFacts
from batchmill.kinds.region_text.corpus_yaml import read_corpus
from batchmill.kinds.region_text.decoding import DecodingFacts, Fault
from batchmill.kinds.region_text.indexing import FileFacts, KeyedFile, LocatedGroup
from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.handles import Finished, Handle
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Inputs, Span
from batchmill.sources.keyed_rows import excerpts, list_rows
from batchmill.tokenizing import hub_tokenizer

CORPUS_SHARD_BYTES = 1 << 20
LABEL_SHARD_BYTES = 16 << 20
LABEL_ROW_BYTES = 256  # added to each row's weight: an answer is short, but the tokenizer's work also follows the rows
FEATURE_PART_BYTES = 64 << 20
MOST_READ_PER_PART = 16  # a shard that keeps few of its boxes still reads only about this many times a part's size


def plan(recipe: RegionTextRecipe, inputs: Inputs) -> Plan:
    corpora = [_CorpusIndex(name, recipe, inputs) for name in recipe.splits]
    shared = _SharedStages(recipe, corpora, inputs)
    splits = [_SplitStages(recipe, index, shared) for index in corpora]
    stages: list[Handle[object]] = [
        shared.tokenizer,
        *(index.stage for index in corpora),
        shared.ids,
        shared.rows,
        shared.labels,
        shared.sizes,
        *shared.selections,
        shared.features,
        shared.label_tokens,
    ]
    for split in splits:
        stages += [split.tokens, split.links, split.batch]
    stages.append(shared.label_batch)
    return handles.plan_of(stages, partial(_cache_spec, recipe, shared, splits))


class _CorpusIndex:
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
        if left_out := corpus.describe_left_out(span_facts, bool(self._chunks)):
            yield f"split `{self.split}` {left_out}"
        yield from corpus.oddity_notes(self._corpus.tsv, self.spans, span_facts)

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
        why = corpus.describe_left_out(self._span_facts(results), bool(self._chunks)) or "is empty"
        self.ledger(results).check(self._max_bad_rows, if_empty=f"keeps no row of {self._corpus.tsv}: it {why}.")

    def _span_facts(self, results: Results) -> list[SpanFacts]:
        return [facts for facts in self.stage.all_facts(results) if isinstance(facts, SpanFacts)]

    def _count_rows(self, results: Results, blob_name: str) -> int:
        return sum(blob.rows for blob in self.stage.blobs(results, blob_name))


class _ShardStart(NamedTuple):
    """Where a shard that decodes rows begins."""

    file: int
    row: int  # among the file's rows in use


class _SharedStages:
    """The stages that serve all splits at once, so that a picture is decoded and stored once."""

    def __init__(self, recipe: RegionTextRecipe, corpora: Sequence[_CorpusIndex], inputs: Inputs) -> None:
        self._recipe = recipe
        self._corpora = corpora
        self._inputs = inputs
        self._shape = decoding.Shape(recipe.max_img_seq_length, recipe.img_feature_dim, recipe.feature_dtype)
        # A stage fills these as it lists its shards, for the stages after it.
        self.files: Sequence[KeyedFile] = []
        self._label_starts: list[_ShardStart] = []
        self._feature_starts: list[_ShardStart] = []

        self.tokenizer = handles.each(
            "tokenizer",
            "tokenize",
            tokenizing.save_tokenizer,
            files=handles.later(lambda _: hub_tokenizer.source_files(recipe.tokenizer, inputs)),
            libraries=hub_tokenizer.LIBRARIES,
        )
        indexes = [index.stage for index in corpora]
        self.ids = handles.listed("index ids", "index", self._id_shards, facts=NoFacts, needs=indexes)
        # It waits for the tokenizer only so that a wrong one fails before the large files are read.
        self.rows = handles.listed(
            "index rows", "index", self._row_shards, facts=FileFacts, needs=[self.tokenizer, self.ids]
        )
        self.labels = handles.listed(
            "index labels", "index", self._label_shards, facts=DecodingFacts, needs=[self.rows], version=2
        )
        self.sizes = handles.listed(
            "index sizes", "index", self._size_shards, facts=NoFacts, needs=[self.ids, self.rows, self.labels]
        )
        self.selections = [self._select_stage(index) for index in corpora]
        self.features = handles.listed(
            "features",
            "features",
            self._feature_shards,
            facts=DecodingFacts,
            needs=[*self.selections, self.rows, self.sizes],
            expected_bytes=self._expected_feature_bytes,
        )
        self.label_tokens = self.tokenize_stage("tokenize labels", self.labels)
        self.label_batch = handles.each(
            "batch labels",
            "batch",
            batching.batch_labels,
            sizes=self.labels.each_blob("sizes"),
            tokens=self.label_tokens.each_blob("tokens"),
            most_tokens=_most_tokens(recipe),
        )

    def tokenize_stage(self, name: str, index: Handle[object]) -> Handle[None]:
        return handles.each(
            name,
            "tokenize",
            tokenizing.tokenize_shard,
            tokenizer=self.tokenizer.only_blob(hub_tokenizer.BACKEND_FILE),
            texts=index.each_blob("texts"),
            version=2,
            libraries=["tokenizers"],
        )

    def pieces(self, index: _CorpusIndex, results: Results) -> list[Piece]:
        """The items are numbered through the spans of all splits, so skip those of the earlier ones."""
        earlier = self._corpora[: self._corpora.index(index)]
        first = sum(len(other.spans) for other in earlier)
        items = self.ids.only(results).numbered("items")[first : first + len(index.spans)]
        ids = index.stage.blobs(results, "ids")
        return [Piece(span_ids, span_items) for span_ids, span_items in zip(ids, items, strict=True)]

    def searched_files(
        self, results: Results, *, label_faults: bool = False, feature_faults: bool = False
    ) -> list[SearchedFile]:
        """Every file, with the bad rows that decoding has met, as far as they are asked for."""
        decoded: list[tuple[_ShardStart, DecodingFacts]] = []
        if label_faults:
            decoded += zip(self._label_starts, self.labels.all_facts(results), strict=True)
        if feature_faults:
            decoded += zip(self._feature_starts, self.features.all_facts(results), strict=True)
        faults: list[list[Fault]] = [[] for _ in self.files]
        for start, facts in decoded:
            faults[start.file] += [Fault(start.row + fault.row, fault.cause) for fault in facts.faults]
        return [
            SearchedFile(file.role, file.written, search.blobs["places"], search.blobs["rows"], file_faults)
            for file, search, file_faults in zip(self.files, self.rows.finished(results), faults, strict=True)
        ]

    def check_selection(self, results: Results, index: _CorpusIndex, stage: Handle[SelectionFacts]) -> None:
        def hint() -> str:
            return indexing.missing_ids_hint(self.files, self.rows.finished(results))

        index.ledger(results, stage.only(results)).check(self._recipe.max_bad_rows, hint=hint)

    def _id_shards(self, results: Results) -> Iterator[Shard]:
        groups_by_span, ids = [], []
        for index in self._corpora:
            groups_by_span += list(index.groups_by_span(results))
            ids += index.stage.blobs(results, "ids")
        needed = indexing.needed_files(groups_by_span)
        self.files = needed.files
        yield partial(indexing.list_wanted, ids=ids, file_numbers=needed.numbers)

    def _row_shards(self, results: Results) -> Iterator[Shard]:
        for file, wanted in zip(self.files, self.ids.only(results).numbered("wanted"), strict=True):
            yield partial(
                indexing.find_rows,
                wanted=wanted,
                listed=list_rows(self._inputs, file.path),
                id_map=self._inputs.file(file.id_map) if file.id_map.is_file() else None,
                width=self._shape.width if file.role == "features" else None,
            )

    def _label_shards(self, results: Results) -> Iterator[Shard]:
        self._label_starts = []
        for number, (file, blob) in enumerate(zip(self.files, self.rows.blobs(results, "rows"), strict=True)):
            if file.role == "features":
                continue
            rows = blob.view()
            weights = rows["size"].astype(np.int64) + LABEL_ROW_BYTES
            for cut, excerpt in excerpts(file.path, rows, weights, LABEL_SHARD_BYTES):
                self._label_starts.append(_ShardStart(number, cut.start))
                yield partial(
                    decoding.decode_labels,
                    rows=excerpt,
                    are_answers=file.role == "answers",
                    use_b=self._recipe.use_b,
                    use_gtlabels=self._recipe.use_gtlabels,
                )

    def _size_shards(self, results: Results) -> Iterator[Shard]:
        """One shard or none: only scene graphs take their pictures' sizes from the labels."""
        if any(facts.layout == "scene graph" for facts in self.rows.all_facts(results)):
            yield partial(
                batching.label_sizes,
                items=self.ids.only(results).numbered("items"),
                files=self.searched_files(results),
                sizes=self.labels.blobs(results, "sizes"),
            )

    def _select_stage(self, index: _CorpusIndex) -> Handle[SelectionFacts]:
        stage: Handle[SelectionFacts] = handles.each(
            f"select {index.split}",
            "index",
            batching.select,
            pieces=handles.later(partial(self.pieces, index), index.stage, self.ids),
            files=handles.later(partial(self.searched_files, label_faults=True), self.rows, self.labels),
            check=lambda results: self.check_selection(results, index, stage),
        )
        return stage

    def _feature_shards(self, results: Results) -> Iterator[Shard]:
        self._feature_starts = []
        size_blobs = self.sizes.blobs(results, "sizes")
        sizes = size_blobs[0].view()["size"] if size_blobs else np.empty(0)  # through all feature files in turn
        rows_before = 0
        for number, (file, search) in enumerate(zip(self.files, self.rows.finished(results), strict=True)):
            if file.role != "features" or not search.blobs["rows"].rows:
                continue
            rows = search.blobs["rows"].read()
            layout = search.facts.layout
            assert layout is not None
            weights = self._shape.bytes_at_most(rows["size"]) + rows["size"].astype(np.int64) // MOST_READ_PER_PART
            for cut, excerpt in excerpts(file.path, rows, weights, FEATURE_PART_BYTES):
                self._feature_starts.append(_ShardStart(number, cut.start))
                label_sizes = sizes[rows_before:][cut].tolist() if layout == "scene graph" else None
                yield partial(
                    decoding.decode_features, rows=excerpt, layout=layout, shape=self._shape, label_sizes=label_sizes
                )
            rows_before += len(weights)

    def _expected_feature_bytes(self, shard: Shard) -> int:
        return int(self._shape.bytes_at_most(shard.keywords["rows"].sizes).sum())


class _SplitStages:
    """The stages that write one split's own tables."""

    def __init__(self, recipe: RegionTextRecipe, index: _CorpusIndex, shared: _SharedStages) -> None:
        self.name = index.split
        self._recipe = recipe
        self._index = index
        self._shared = shared
        self.tokens = shared.tokenize_stage(f"tokenize corpus {self.name}", index.stage)
        self.links: Handle[LinkFacts] = handles.listed(
            f"batch links {self.name}",
            "batch",
            self._link_shards,
            facts=LinkFacts,
            needs=[
                index.stage,
                shared.ids,
                shared.rows,
                shared.labels,
                shared.label_tokens,
                shared.features,
                self.tokens,
            ],
            version=2,
            check=lambda results: shared.check_selection(results, index, self.links),
        )
        self.batch = handles.each(
            f"batch corpus {self.name}",
            "batch",
            batching.batch_corpus,
            cls_id=shared.tokenizer.only_fact(lambda facts: facts.cls_token_id),
            ids=index.stage.each_blob("ids"),
            tokens=self.tokens.each_blob("tokens"),
            keep=handles.for_each(lambda results: self.links.only(results).numbered("keep"), self.links),
            most_tokens=_most_tokens(recipe),
            version=2,
        )

    def table_parts(self, results: Results) -> dict[str, list[Blob]]:
        links = self.links.only(results)
        return {
            self.name: [blob for blob in self.batch.blobs(results, "rows") if blob.rows],
            tables.links_table(self.name): links.numbered("links"),
            tables.questions_table(self.name): [links.blobs["questions"]],
        }

    def spec(self, results: Results) -> SplitSpec:
        links = self.links.only(results)
        files = [Source(file=str(file.path)) for file in self._shared.files]
        origins = [
            LocatedBlob(blob, [*self._index.sources[pieces.first : pieces.stop], *files])
            for blob, pieces in zip(links.numbered(ORIGINS), links.facts.parts, strict=True)
        ]
        return self._index.ledger(results, links).spec(tables.batch_keys(self._recipe), origins)

    def notes(self, results: Results) -> Iterator[str]:
        yield from self._index.notes(results)
        if with_bos := sum(facts.with_bos for facts in self.batch.all_facts(results)):
            yield double_bos_note(self.name, with_bos)

    def _link_shards(self, results: Results) -> Iterator[Shard]:
        yield partial(
            batching.link_samples,
            pieces=self._shared.pieces(self._index, results),
            files=self._shared.searched_files(results, label_faults=True, feature_faults=True),
            label_tokens=self._shared.label_tokens.blobs(results, "tokens"),
            a_hashes=self.tokens.blobs(results, TEXT_HASH),
            b_hashes=self._shared.label_tokens.blobs(results, TEXT_HASH),
        )


def _most_tokens(recipe: RegionTextRecipe) -> int:
    """The most that a batch can use of one text: all but the room for [CLS] and [SEP]."""
    return recipe.max_length - 2


def _cache_spec(
    recipe: RegionTextRecipe, shared: _SharedStages, splits: Sequence[_SplitStages], results: Results
) -> CacheSpec:
    tokenizer = shared.tokenizer.only(results)
    info = tables.Info(
        **asdict(tokenizer.facts),
        max_length=recipe.max_length,
        max_img_seq_length=recipe.max_img_seq_length,
        img_feature_dim=recipe.img_feature_dim,
        feature_dtype=recipe.feature_dtype,
        use_b=recipe.use_b,
        num_pictures={split.name: split.links.facts(results).pictures for split in splits},
        num_questions={split.name: split.links.facts(results).questions for split in splits},
    )
    parts: dict[str, list[Blob]] = {}
    for split in splits:
        parts |= split.table_parts(results)
    parts[tables.FEATURE_TABLE] = shared.features.blobs(results, "boxes")
    parts[tables.LABEL_TABLE] = shared.label_batch.blobs(results, "rows")
    return CacheSpec(
        info=info._asdict(),
        splits={split.name: split.spec(results) for split in splits},
        tables=parts,
        files=tokenizer.blobs,
        notes=_notes(recipe, shared, splits, results),
        augment_info={"num_contrast_classes": recipe.augment.contrast_classes(recipe.use_b)},
    )


def _notes(
    recipe: RegionTextRecipe, shared: _SharedStages, splits: Sequence[_SplitStages], results: Results
) -> list[str]:
    notes = [note for split in splits for note in split.notes(results)]
    notes += indexing.file_notes(shared.files, shared.rows.all_facts(results))
    for split in splits:
        without_b = split.links.facts(results).without_b
        if recipe.use_b and without_b:
            rows = counted(without_b, "row")
            notes.append(f"split `{split.name}` has {rows} without tags or answer, and so no text b")
    return list(dict.fromkeys(notes))  # splits that share a corpus file repeat its notes
