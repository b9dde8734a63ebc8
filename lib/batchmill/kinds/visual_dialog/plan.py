"""The stages of a visual_dialog build, and what the cache takes from them.

The first stages read the dialogs, and are in `raw_stages` or `preprocessed_stages`. Both end in a `DialogStages`
for each split, and from there `_SplitStages` goes on alike: images, dense annotations, features and the batch step.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.errors import InputError
from batchmill.kinds.visual_dialog import batching, dense, images, oddities
from batchmill.kinds.visual_dialog.dialog_stages import Reading, dialog_source, piece_bounds, piece_ledger
from batchmill.kinds.visual_dialog.features import FeatureFacts, FeatureFile, describe_features, feature_shard
from batchmill.kinds.visual_dialog.photo_stages import PhotoStages
from batchmill.kinds.visual_dialog.preprocessed_stages import read_preprocessed
from batchmill.kinds.visual_dialog.raw_stages import read_raw
from batchmill.kinds.visual_dialog.recipe import COUNTING_KEYS, VisualDialogRecipe
from batchmill.kinds.visual_dialog.tables import batch_keys, cache_info, side_table
from batchmill.kinds.visual_dialog.vocab import VocabFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.hdf5 import is_hdf5
from batchmill.sources.inputs import Inputs
from batchmill.storage.remote_path import path_of


def plan(recipe: VisualDialogRecipe, inputs: Inputs) -> Plan:
    reading = read_preprocessed(recipe, inputs) if _is_preprocessed(recipe) else read_raw(recipe, inputs)
    splits = [_SplitStages(name, recipe, inputs, reading) for name in recipe.splits]
    later_stages = [stage for split in splits for stage in split.stages()]
    return handles.plan_of([*reading.stages, *later_stages], partial(_cache_spec, recipe, reading.vocab, splits))


def _is_preprocessed(recipe: VisualDialogRecipe) -> bool:
    files = {"hdf5" if is_hdf5(split.dialogs) else "json": split.dialogs for split in recipe.splits.values()}
    if len(files) > 1:
        raise InputError(f"{files['hdf5']} is HDF5, and {files['json']} is not. All splits need the same format.")
    return "hdf5" in files


def _cache_spec(
    recipe: VisualDialogRecipe, vocab: Handle[VocabFacts], splits: Sequence["_SplitStages"], results: Results
) -> CacheSpec:
    specs = {split.name: split.spec(results) for split in splits}
    option_counts = {split.name: split.option_count(results) for split in splits}
    tables, notes = {}, []
    for split in splits:
        tables.update(split.tables(results))
        notes += split.notes(results)
    if recipe.vocab:
        unused = [key for key in COUNTING_KEYS if key in recipe.model_fields_set]
        notes += [f"`{key}` has no effect, since `vocab` gives the words" for key in unused]
    info = cache_info(recipe, vocab.facts(results).words, option_counts)
    return CacheSpec(info, specs, tables, vocab.only(results).blobs, notes)


class _SplitStages:
    """What follows the reading of one split's dialogs, and what the cache takes from that split."""

    def __init__(self, name: str, recipe: VisualDialogRecipe, inputs: Inputs, reading: Reading) -> None:
        self.name = name
        self._recipe = recipe
        self._split = recipe.splits[name]
        self._inputs = inputs
        self._dialogs = reading.by_split[name]
        self._word_count = reading.vocab.only_fact(lambda facts: facts.words)
        self._images = self._images_stage()
        self._dense = self._dense_stage(self._split.dense) if self._split.dense else None
        self._photos = self._photo_stages(path_of(self._split.images)) if self._split.images else None
        self._read_features = self._features_stage() if self._split.features else None
        self._features = self._photos.features if self._photos else self._read_features
        self._links = self._links_stage()
        self._framed_pool = self._framed_pool_stage()
        self._framed_dialogs = self._framed_dialogs_stage()

    def stages(self) -> list[Stage]:
        return [*self._image_stages(), self._links, self._framed_pool, self._framed_dialogs]

    def option_count(self, results: Results) -> int:
        return self._dialogs.index.all_facts(results)[0].options

    def spec(self, results: Results) -> SplitSpec:
        keys = batch_keys(
            self._recipe,
            texts=self._dialogs.tokens.all_facts(results)[0].texts,
            option_count=self.option_count(results),
            feature_shape=self._feature_shape(results),
            relevance_count=self._dense.facts(results).options if self._dense else None,
        )
        sources = [dialog_source(self._split)]
        if self._split.features:
            sources.append(Source(file=str(self._split.features), unit="row"))
        if self._photos:
            sources.append(self._photos.source(results))
        return self._final_ledger(results).spec(keys, self._links.located(results, ORIGINS, [sources]))

    def tables(self, results: Results) -> dict[str, list[Blob]]:
        written = {
            side_table("links", self.name): self._links.blobs(results, "links"),
            side_table("names", self.name): self._links.blobs(results, "names"),
            side_table("options", self.name): self._dialogs.index.blobs(results, "options"),
            side_table("pool", self.name): self._framed_pool.blobs(results, "pool"),
            side_table("features", self.name): self._features.blobs(results, "features") if self._features else [],
            side_table("dense", self.name): self._dense.blobs(results, "dense") if self._dense else [],
            self.name: self._framed_dialogs.blobs(results, "rows"),
        }
        tables = {}
        for name, parts in written.items():
            if parts:
                tables[name] = [part for part in parts if part.rows]
        return tables

    def notes(self, results: Results) -> list[str]:
        starts = piece_bounds(self._split, self._dialogs.index, results)[:-1]
        odd = oddities.oddity_notes(
            self._framed_dialogs.all_facts(results), starts, self._framed_pool.all_facts(results)
        )
        notes = [*self._images.facts(results).notes, *odd]
        if self._dense and not self._dense.facts(results).found:
            notes.append(f"{self._split.dense} has no entry for any of its images")
        return [f"split `{self.name}` of {self._split.dialogs}: {note}" for note in notes]

    @cached_property
    def _feature_file(self) -> FeatureFile | None:
        if not self._split.features:
            return None
        return describe_features(self._inputs.file(self._split.features), self.name, self._recipe.img_norm)

    def _feature_shape(self, results: Results) -> Sequence[int] | None:
        if self._photos:
            return self._photos.feature_shape(results)
        return self._feature_file.shape[1:] if self._feature_file else None

    def _image_stages(self) -> list[Stage]:
        photo_index = self._photos.index if self._photos else None
        return [stage for stage in (self._images, self._dense, photo_index, self._features) if stage]

    def _photo_stages(self, folder: Path) -> PhotoStages:
        def check(results: Results) -> None:
            self._photo_ledger(results).check(self._recipe.max_bad_rows)

        return PhotoStages(self.name, folder, self._recipe, self._inputs, self._images, self._dialogs.index, check)

    def _images_stage(self) -> Handle[images.ImageFacts]:
        index = self._dialogs.index

        def shards(results: Results) -> Iterator[Shard]:
            bounds = piece_bounds(self._split, index, results)
            dialogs = images.Dialogs(self.name, index.blobs(results, "dialogs"), bounds)
            yield partial(self._dialogs.image_shard(results), dialogs=dialogs, features=self._feature_file)

        return handles.listed(
            f"index images {self.name}",
            "index",
            shards,
            facts=images.ImageFacts,
            needs=[index, *self._dialogs.image_needs],
            check=lambda results: self._image_ledger(results).check(self._recipe.max_bad_rows),
        )

    def _dense_stage(self, path: Path) -> Handle[dense.DenseFacts]:
        return handles.each(
            f"index dense {self.name}",
            "index",
            dense.join_dense,
            file=handles.later(lambda _: self._inputs.file(path)),
            split=self.name,
            options=handles.later(self.option_count, self._dialogs.index),
            images=self._images.only_blob("images"),
        )

    def _features_stage(self) -> Handle[FeatureFacts]:
        def shards(results: Results) -> Iterator[Shard]:
            features = self._feature_file
            assert features
            read = partial(feature_shard, file=features.file, table=features.table)
            for rows in features.blocks(self._images.blob(results, "used")):
                yield partial(read, rows=rows, normalise=self._recipe.img_norm)

        def expected_bytes(shard: Shard) -> int:
            assert self._feature_file
            return len(shard.keywords["rows"]) * self._feature_file.row_bytes

        return handles.listed(
            f"features {self.name}",
            "features",
            shards,
            facts=FeatureFacts,
            needs=[self._dialogs.index, self._images],
            expected_bytes=expected_bytes,
        )

    def _links_stage(self) -> Handle[batching.LinkFacts]:
        def shards(results: Results) -> Iterator[Shard]:
            yield partial(
                self._photos.link_shard(results) if self._photos else self._link_shard(results),
                dense_rows=self._dense.blob(results, "rows") if self._dense else None,
                tokens=self._dialogs.tokens.blobs(results, "tokens"),
            )

        return handles.listed(
            f"batch links {self.name}",
            "batch",
            shards,
            facts=batching.LinkFacts,
            needs=[self._dialogs.index, self._dialogs.tokens, *self._image_stages()],
            check=lambda results: self._final_ledger(results).check(self._recipe.max_bad_rows),
        )

    def _link_shard(self, results: Results) -> Shard:
        blocks = self._read_features.all_facts(results) if self._read_features else []
        return partial(
            batching.link_shard,
            images=self._images.blob(results, "images"),
            used=self._images.blob(results, "used"),
            features=self._feature_file,
            not_finite=[row for block in blocks for row in block.not_finite],
        )

    def _framed_pool_stage(self) -> Handle[oddities.PoolFacts]:
        def pool_if_used(results: Results) -> list[Blob]:
            pool = self._pool(results)
            return [pool] if pool else []

        return handles.each(
            f"batch pool {self.name}",
            "batch",
            batching.frame_pool,
            words=self._word_count,
            pool=handles.for_each(pool_if_used, self._dialogs.index, self._dialogs.tokens, self._dialogs.pool),
        )

    def _framed_dialogs_stage(self) -> Handle[oddities.Oddities]:
        return handles.each(
            f"batch dialogs {self.name}",
            "batch",
            batching.frame_dialogs,
            words=self._word_count,
            dialogs=self._dialogs.index.each_blob("dialogs"),
            tokens=self._dialogs.tokens.each_blob("tokens"),
            pool=handles.later(self._pool, self._dialogs.index, self._dialogs.pool),
            keep=handles.for_each(lambda results: self._links.only(results).numbered("keep"), self._links),
        )

    def _pool(self, results: Results) -> Blob | None:
        return self._dialogs.pool.blob(results, "pool") if self.option_count(results) else None

    def _image_ledger(self, results: Results) -> SplitLedger:
        """Once the dialogs whose image is missing are left out too."""
        earlier = piece_ledger(self.name, self._split, self._dialogs.index, results)
        return self._ledger_after(self._images, earlier, results)

    def _photo_ledger(self, results: Results) -> SplitLedger:
        earlier = self._image_ledger(results)
        return self._ledger_after(self._photos.index, earlier, results) if self._photos else earlier

    def _final_ledger(self, results: Results) -> SplitLedger:
        """Once the dialogs whose photo is damaged, or whose features are not finite, are left out too."""
        return self._ledger_after(self._links, self._photo_ledger(results), results)

    def _ledger_after(
        self, stage: Handle[images.ImageFacts | batching.LinkFacts], earlier: SplitLedger, results: Results
    ) -> SplitLedger:
        rejects = stage.located(results, REJECTS, [[dialog_source(self._split)]])
        return SplitLedger(self.name, stage.facts(results).kept, [*earlier.rejects, *rejects])
