"""The stages that all splits share, so that a picture is decoded and stored once: ids, rows, labels and features."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from batchmill.kinds.region_text.corpus_stages import CorpusIndex
from batchmill.kinds.region_text.features import Shape, feature_shard
from batchmill.kinds.region_text.finding import find_rows
from batchmill.kinds.region_text.labels import label_shard
from batchmill.kinds.region_text.needed_files import KeyedFile, needed_files
from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.kinds.region_text.selection import CorpusShard, Found, label_sizes
from batchmill.kinds.region_text.wanted import list_wanted
from batchmill.pipeline.stage import Results, Shard, Stage
from batchmill.pipeline.store import blobs_named
from batchmill.sources.inputs import Inputs
from batchmill.sources.keyed_rows import excerpts, list_rows

IDS, ROWS, LABELS, SIZES, FEATURES = "index ids", "index rows", "index labels", "index sizes", "features"
LABEL_SHARD_BYTES = 16 << 20
# Linux maps 65,530 files at most, so a cache may hold about 4 TB.
FEATURE_PART_BYTES = 64 << 20
TEXT_SHARE = 16  # a shard that keeps few of its boxes is still bounded, to this many times as much text


class SharedStages:
    def __init__(self, recipe: RegionTextRecipe, corpora: Mapping[str, CorpusIndex], inputs: Inputs) -> None:
        self._recipe, self._corpora, self._inputs = recipe, corpora, inputs
        self._shape = Shape(recipe.max_img_seq_length, recipe.img_feature_dim, recipe.feature_dtype)
        self.indexes = [corpus.stage.name for corpus in corpora.values()]
        # Each is known once its stage has listed its shards.
        self.files: Sequence[KeyedFile] = []
        self._cuts: dict[str, list[tuple[int, int]]] = {}  # each shard's file, and its first row there

    def index_stages(self, first: Sequence[str]) -> list[Stage]:
        """`first` are quick stages whose failure should come before the large files are read."""
        return [
            Stage(IDS, "index", self._id_shards, self.indexes),
            Stage(ROWS, "index", self._row_shards, [*first, IDS]),
            Stage(LABELS, "index", self._label_shards, [ROWS], version=2),
            Stage(SIZES, "index", self._size_shards, [IDS, ROWS, LABELS]),
        ]

    def feature_stage(self, first: Sequence[str]) -> Stage:
        def expected(shard: Shard) -> int:
            return int(self._shape.bytes_at_most(shard.keywords["rows"].sizes).sum())

        return Stage(FEATURES, "features", self._feature_shards, [*first, ROWS, SIZES], expected_bytes=expected)

    def pieces(self, results: Results, split: str) -> list[CorpusShard]:
        before = list(self._corpora.values())[: list(self._corpora).index(split)]
        first, items = sum(len(corpus.spans) for corpus in before), results[IDS][0].blobs
        shards = self._corpora[split].shards(results)
        return [
            CorpusShard(shard.blobs["ids"], items[f"items {first + number}"]) for number, shard in enumerate(shards)
        ]

    def found(self, results: Results, decoded: Sequence[str]) -> list[Found]:
        """With the faults that these stages met."""
        faults: list[list[tuple[int, str]]] = [[] for _ in self.files]
        for stage in decoded:
            for (file, first), receipt in zip(self._cuts[stage], results[stage], strict=True):
                faults[file] += [(first + row, cause) for row, cause in receipt.facts["faults"]]
        return [
            Found(file.role, file.written, receipt.blobs["places"], receipt.blobs["rows"], own)
            for file, receipt, own in zip(self.files, results[ROWS], faults, strict=True)
        ]

    def _id_shards(self, results: Results) -> Iterator[Shard]:
        corpora = self._corpora.values()
        needed = needed_files([groups for corpus in corpora for groups in corpus.groups(results)])
        self.files = needed.files
        ids = [shard.blobs["ids"] for corpus in corpora for shard in corpus.shards(results)]
        yield partial(list_wanted, ids=ids, file_numbers=needed.numbers)

    def _row_shards(self, results: Results) -> Iterator[Shard]:
        for number, file in enumerate(self.files):
            yield partial(
                find_rows,
                wanted=results[IDS][0].blobs[f"wanted {number}"],
                listed=list_rows(self._inputs, file.path),
                id_map=self._inputs.file(file.id_map) if file.id_map.is_file() else None,
                width=self._shape.width if file.role == "features" else None,
            )

    def _label_shards(self, results: Results) -> Iterator[Shard]:
        self._cuts[LABELS] = []
        read_labels = partial(label_shard, use_b=self._recipe.use_b, use_gtlabels=self._recipe.use_gtlabels)
        for number, (file, receipt) in enumerate(zip(self.files, results[ROWS], strict=True)):
            if file.role != "features":
                rows = receipt.blobs["rows"].view()
                # The tokenizer's work follows the rows too, and an answer is short.
                for cut, excerpt in excerpts(file.path, rows, rows["size"].astype(np.int64) + 256, LABEL_SHARD_BYTES):
                    self._cuts[LABELS].append((number, cut.start))
                    yield partial(read_labels, rows=excerpt, are_answers=file.role == "answers")

    def _size_shards(self, results: Results) -> Iterator[Shard]:
        if any(receipt.facts.get("layout") == "scene graph" for receipt in results[ROWS]):
            blobs, sizes = results[IDS][0].blobs, blobs_named(results[LABELS], "sizes")
            items = [blobs[f"items {number}"] for number in range(len(blobs) - len(self.files))]
            yield partial(label_sizes, items=items, files=self.found(results, []), sizes=sizes)

    def _feature_shards(self, results: Results) -> Iterator[Shard]:
        self._cuts[FEATURES], first = [], 0
        sizes = results[SIZES][0].blobs["sizes"].view()["size"] if results[SIZES] else np.empty(0)
        for number, (file, receipt) in enumerate(zip(self.files, results[ROWS], strict=True)):
            if file.role != "features" or not receipt.blobs["rows"].rows:
                continue
            rows, layout = receipt.blobs["rows"].read(), receipt.facts["layout"]
            weights = self._shape.bytes_at_most(rows["size"]) + rows["size"].astype(np.int64) // TEXT_SHARE
            for cut, excerpt in excerpts(file.path, rows, weights, FEATURE_PART_BYTES):
                self._cuts[FEATURES].append((number, cut.start))
                own_sizes = sizes[first:][cut].tolist() if layout == "scene graph" else None
                yield partial(feature_shard, rows=excerpt, layout=layout, shape=self._shape, label_sizes=own_sizes)
            first += len(weights)
