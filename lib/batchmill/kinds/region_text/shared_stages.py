"""The stages between the corpora and the splits' own tables: finding and decoding labels, answers and features."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from batchmill.kinds.region_text import batching, features, indexing, labels, notes, selection, tokenizing
from batchmill.kinds.region_text.corpus_stages import CorpusIndex
from batchmill.kinds.region_text.decoding import DecodingFacts
from batchmill.kinds.region_text.indexing import FileFacts
from batchmill.kinds.region_text.needed_files import KeyedFile, needed_files
from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.kinds.region_text.selection import Piece, SearchedFile, SelectionFacts
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import Fault
from batchmill.pipeline.stage import Results, Shard
from batchmill.sources.inputs import Inputs
from batchmill.sources.keyed_rows import excerpts, list_rows
from batchmill.tokenizing import hub_tokenizer

LABEL_SHARD_BYTES = 16 << 20
LABEL_ROW_BYTES = 256  # added to each row's weight: an answer is short, but the tokenizer's work also follows the rows
FEATURE_PART_BYTES = 64 << 20
MOST_READ_PER_PART = 16  # a shard that keeps few of its boxes still reads only about this many times a part's size


class _ShardStart(NamedTuple):
    """Where a shard that decodes rows begins."""

    file: int
    row: int  # among the file's rows in use


class SharedStages:
    """The stages that serve all splits at once, so that a picture is decoded and stored once."""

    def __init__(self, recipe: RegionTextRecipe, corpora: Sequence[CorpusIndex], inputs: Inputs) -> None:
        self._recipe = recipe
        self._corpora = corpora
        self._inputs = inputs
        self._shape = features.Shape(recipe.max_img_seq_length, recipe.img_feature_dim, recipe.feature_dtype)
        self.most_tokens = recipe.max_length - 2  # that a batch can use of one text, beside [CLS] and [SEP]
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
            most_tokens=self.most_tokens,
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

    def pieces(self, index: CorpusIndex, results: Results) -> list[Piece]:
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

    def check_selection(self, results: Results, index: CorpusIndex, stage: Handle[SelectionFacts]) -> None:
        def hint() -> str:
            return notes.missing_ids_hint(self.files, self.rows.finished(results))

        index.ledger(results, stage.only(results)).check(self._recipe.max_bad_rows, hint=hint)

    def _id_shards(self, results: Results) -> Iterator[Shard]:
        groups_by_span, ids = [], []
        for index in self._corpora:
            groups_by_span += list(index.groups_by_span(results))
            ids += index.stage.blobs(results, "ids")
        needed = needed_files(groups_by_span)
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
                    labels.decode_labels,
                    rows=excerpt,
                    are_answers=file.role == "answers",
                    use_b=self._recipe.use_b,
                    use_gtlabels=self._recipe.use_gtlabels,
                )

    def _size_shards(self, results: Results) -> Iterator[Shard]:
        """One shard or none: only scene graphs take their pictures' sizes from the labels."""
        if any(facts.layout == "scene graph" for facts in self.rows.all_facts(results)):
            yield partial(
                selection.label_sizes,
                items=self.ids.only(results).numbered("items"),
                files=self.searched_files(results),
                sizes=self.labels.blobs(results, "sizes"),
            )

    def _select_stage(self, index: CorpusIndex) -> Handle[SelectionFacts]:
        stage: Handle[SelectionFacts] = handles.each(
            f"select {index.split}",
            "index",
            selection.select,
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
                    features.decode_features, rows=excerpt, layout=layout, shape=self._shape, label_sizes=label_sizes
                )
            rows_before += len(weights)

    def _expected_feature_bytes(self, shard: Shard) -> int:
        return int(self._shape.bytes_at_most(shard.keywords["rows"].sizes).sum())
