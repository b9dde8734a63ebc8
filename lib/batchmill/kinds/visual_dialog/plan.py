"""The stages of a visual_dialog build, and what the cache takes from them.

The first stages read the dialogs, and differ for raw JSON and preprocessed HDF5. Both formats end in a `DialogStages`
for each split, and from there `_SplitStages` goes on alike: images, dense annotations, features and the batch step.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.errors import InputError
from batchmill.kinds.visual_dialog import batching, images, indexing, raw_file, tokenizing
from batchmill.kinds.visual_dialog.features import (
    FeatureFacts,
    FeatureFile,
    describe_features,
    feature_shard,
)
from batchmill.kinds.visual_dialog.indexing import PieceFacts, TextFacts
from batchmill.kinds.visual_dialog.photo_stages import PhotoStages
from batchmill.kinds.visual_dialog.recipe import COUNTING_KEYS, RAW_KEYS, Split, VisualDialogRecipe
from batchmill.kinds.visual_dialog.tables import batch_keys, cache_info, side_table
from batchmill.kinds.visual_dialog.tokenizing import Tokenized, VocabFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.hdf5 import is_hdf5
from batchmill.sources.inputs import Inputs
from batchmill.storage.remote_path import path_of
from batchmill.tokenizing.words import splitters


@dataclass(frozen=True)
class DialogStages:
    """Where later stages find one split's dialogs, whichever format they came in."""

    index: Handle[PieceFacts]  # a shard for each piece, as `indexing` describes it
    tokens: Handle[TextFacts]  # a shard for each piece too; its part `tokens` has word ids and lengths, not yet framed
    pool: Handle[None]  # one shard; its part `pool` has `opt` and `opt_len`, and counts only if there are options
    image_shard: Callable[[Results], Shard]  # the shard that finds the images, still without `dialogs` and `features`
    image_needs: Sequence[Stage] = ()  # the stages that `image_shard` looks at


@dataclass(frozen=True)
class _Reading:
    """The stages that depend on the format of the dialogs."""

    stages: Sequence[Stage]
    vocab: Handle[VocabFacts]
    by_split: Mapping[str, DialogStages]


def plan(recipe: VisualDialogRecipe, inputs: Inputs) -> Plan:
    reading = _read_preprocessed(recipe, inputs) if _is_preprocessed(recipe) else _read_raw(recipe, inputs)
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


# Raw JSON


def _read_raw(recipe: VisualDialogRecipe, inputs: Inputs) -> _Reading:
    tokenizer = handles.each("tokenizer", "tokenize", tokenizing.save_punkt, data=splitters.data_for(recipe.tokenizer))
    files: dict[Path, _RawFile] = {}
    for name, split in recipe.splits.items():
        if split.dialogs not in files:
            files[split.dialogs] = _RawFile(name, recipe, inputs, tokenizer)
    splits = {name: _RawSplit(name, recipe, files[split.dialogs]) for name, split in recipe.splits.items()}
    if recipe.vocab:
        vocab = _given_vocab(recipe.vocab, inputs, needs_unknown=True)
    else:
        vocab = _counted_vocab([splits[name] for name in recipe.vocab_splits or splits], recipe.word_count_threshold)
    pools = {file: file.pools_stage(vocab) for file in files.values()}
    by_split = {name: split.dialog_stages(vocab, pools[split.file]) for name, split in splits.items()}
    stages: list[Stage] = [
        tokenizer,
        *(file.index for file in files.values()),
        *(split.index for split in splits.values()),
        *(file.tokenize for file in files.values()),
        vocab,
        *pools.values(),
        *(dialogs.tokens for dialogs in by_split.values()),
    ]
    return _Reading(stages, vocab, by_split)


def _given_vocab(params: Path, inputs: Inputs, needs_unknown: bool) -> Handle[VocabFacts]:
    file = handles.later(lambda _: inputs.file(params))
    return handles.each("vocab", "vocab", tokenizing.given_words, params=file, needs_unknown=needs_unknown)


def _counted_vocab(splits: Sequence["_RawSplit"], threshold: int) -> Handle[VocabFacts]:
    needs = [stage for split in splits for stage in (split.file.index, split.file.tokenize, split.index)]
    texts = handles.later(lambda results: [split.texts_to_count(results) for split in splits], *needs)
    return handles.each("vocab", "vocab", tokenizing.count_words, splits=texts, threshold=threshold)


class _RawFile:
    """A file is indexed and tokenized once, however many splits it serves. Its stages are named for the first."""

    def __init__(self, first_split: str, recipe: VisualDialogRecipe, inputs: Inputs, tokenizer: Handle[None]) -> None:
        self._name = first_split
        self._recipe = recipe
        file = handles.later(lambda _: inputs.file(recipe.splits[first_split].dialogs))
        self.index = handles.each(f"index file {first_split}", "index", raw_file.index_file, file=file, version=2)
        self.tokenize = handles.each(
            f"tokenize {first_split}",
            "tokenize",
            tokenizing.tokenize_shard,
            name=recipe.tokenizer,
            punkt=tokenizer.only_blob("punkt"),
            texts=handles.for_each(self._text_parts, self.index),
            libraries=splitters.LIBRARIES[recipe.tokenizer],
        )

    def pools_stage(self, vocab: Handle[VocabFacts]) -> Handle[None]:
        return handles.each(
            f"vocab pools {self._name}",
            "vocab",
            tokenizing.number_pools,
            questions=handles.later(lambda results: self.tokenized(results, "questions"), self.index, self.tokenize),
            answers=handles.later(lambda results: self.tokenized(results, "answers"), self.index, self.tokenize),
            vocab=vocab.only_blob(VOCAB_FILE),
            widths=tokenizing.PoolWidths(self._recipe.max_ques_len, self._recipe.max_ans_len),
        )

    def parts(self, results: Results, name: str) -> list[Blob]:
        return self.index.only(results).numbered(name)

    def tokenized(self, results: Results, group: str) -> list[Tokenized]:
        """The parts of one of `TEXT_GROUPS`, whose shards follow those of the groups before it."""
        earlier_groups = raw_file.TEXT_GROUPS[: raw_file.TEXT_GROUPS.index(group)]
        start = sum(len(self.parts(results, earlier)) for earlier in earlier_groups)
        stop = start + len(self.parts(results, group))
        ids = self.tokenize.blobs(results, "ids")[start:stop]
        spellings = self.tokenize.blobs(results, "spellings")[start:stop]
        return list(map(Tokenized, ids, spellings))

    def _text_parts(self, results: Results) -> list[Blob]:
        return [part for group in raw_file.TEXT_GROUPS for part in self.parts(results, group)]


class _RawSplit:
    """A split's share of a raw file."""

    def __init__(self, name: str, recipe: VisualDialogRecipe, file: _RawFile) -> None:
        self.file = file
        self._name = name
        self._recipe = recipe
        self._split = recipe.splits[name]
        self.index = handles.listed(
            f"index dialogs {name}", "index", self._shards, facts=PieceFacts, needs=[file.index], check=self._check
        )

    def dialog_stages(self, vocab: Handle[VocabFacts], pools: Handle[None]) -> DialogStages:
        tokens = handles.each(
            f"vocab dialogs {self._name}",
            "vocab",
            tokenizing.number_dialogs,
            captions=handles.for_each(self._captions, self.file.index, self.file.tokenize),
            dialogs=self.index.each_blob("dialogs"),
            vocab=vocab.only_blob(VOCAB_FILE),
            ques=pools.only_blob("ques"),
            ans=pools.only_blob("ans"),
            width=self._recipe.max_cap_len,
        )
        return DialogStages(self.index, tokens, pools, self._image_shard, image_needs=[self.file.index])

    def texts_to_count(self, results: Results) -> tokenizing.SplitTexts:
        return tokenizing.SplitTexts(
            questions=self.file.tokenized(results, "questions"),
            answers=self.file.tokenized(results, "answers"),
            captions=self._captions(results) if self._recipe.count_captions else [],
            dialogs=self.index.blobs(results, "dialogs"),
        )

    def _cuts(self, results: Results) -> list[indexing.Cut]:
        return indexing.cuts_of(self._name, self._split, self.file.parts(results, "dialogs"))

    def _captions(self, results: Results) -> list[Tokenized]:
        captions = self.file.tokenized(results, "captions")
        return [captions[cut.part] for cut in self._cuts(results)]

    def _shards(self, results: Results) -> Iterator[Shard]:
        dialogs = self.file.parts(results, "dialogs")
        options = self.file.parts(results, "options")
        cuts = self._cuts(results)
        select = partial(indexing.select_dialogs, option_count=indexing.first_option_count(dialogs, cuts))
        for cut in cuts:
            yield partial(select, dialogs=dialogs[cut.part], options=options[cut.part], start=cut.start, stop=cut.stop)

    def _check(self, results: Results) -> None:
        _piece_ledger(self._name, self._split, self.index, results).check(self._recipe.max_bad_rows)

    def _image_shard(self, results: Results) -> Shard:
        prefix = raw_file.image_name_prefix(self.file.index.facts(results), self._name)
        return partial(images.raw_images, name_prefix=prefix)


# Preprocessed HDF5


def _read_preprocessed(recipe: VisualDialogRecipe, inputs: Inputs) -> _Reading:
    file = next(iter(recipe.splits.values())).dialogs
    if recipe.vocab is None:
        raise InputError(f"{file} is preprocessed HDF5, so the recipe needs `vocab`: the params JSON made with it")
    raw_keys = [key for key in RAW_KEYS if key in recipe.model_fields_set]
    if any(split.rows for split in recipe.splits.values()):
        raw_keys.append("rows")
    if raw_keys:
        listed = ", ".join(f"`{key}`" for key in raw_keys)
        raise InputError(f"{file} is preprocessed HDF5, and only raw JSON takes {listed}. Correct the recipe.")

    vocab = _given_vocab(recipe.vocab, inputs, needs_unknown=False)
    by_split = {name: _PreprocessedSplit(name, recipe, inputs, recipe.vocab, vocab).stages for name in recipe.splits}
    split_stages = [stage for dialogs in by_split.values() for stage in (dialogs.index, dialogs.pool)]
    return _Reading([vocab, *split_stages], vocab, by_split)


class _PreprocessedSplit:
    """The file holds word ids already, so one stage gives both the pieces and their tokens."""

    def __init__(
        self, name: str, recipe: VisualDialogRecipe, inputs: Inputs, params: Path, vocab: Handle[VocabFacts]
    ) -> None:
        self._name = name
        self._recipe = recipe
        self._split = recipe.splits[name]
        self._inputs = inputs
        self._params = params
        file = handles.later(lambda _: inputs.file(self._split.dialogs))
        words = vocab.only_fact(lambda facts: indexing.Words(facts.words, params.name))
        layout = handles.later(lambda _: self._layout)
        index = handles.each(
            f"index dialogs {name}",
            "index",
            indexing.read_dialogs,
            file=file,
            layout=layout,
            words=words,
            start=handles.for_each(lambda _: [piece.start for piece in self._layout.pieces()]),
            stop=handles.for_each(lambda _: [piece.stop for piece in self._layout.pieces()]),
            check=self._check,
        )
        pool = handles.each(f"index pool {name}", "index", indexing.read_pool, file=file, layout=layout, words=words)
        self.stages = DialogStages(index=index, tokens=index, pool=pool, image_shard=self._image_shard)

    @cached_property
    def _layout(self) -> indexing.Layout:
        return indexing.read_layout(self._inputs.file(self._split.dialogs), self._name)

    def _check(self, results: Results) -> None:
        _piece_ledger(self._name, self._split, self.stages.index, results).check(self._recipe.max_bad_rows)

    def _image_shard(self, _: Results) -> Shard:
        file = self._inputs.file(self._split.dialogs)
        return partial(images.listed_images, file=file, params=self._inputs.file(self._params), name=self._params.name)


# Both formats


class _SplitStages:
    """What follows the reading of one split's dialogs, and what the cache takes from that split."""

    def __init__(self, name: str, recipe: VisualDialogRecipe, inputs: Inputs, reading: _Reading) -> None:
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
        sources = [_dialog_source(self._split)]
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
        starts = _piece_bounds(self._split, self._dialogs.index, results)[:-1]
        oddities = batching.oddity_notes(
            self._framed_dialogs.all_facts(results), starts, self._framed_pool.all_facts(results)
        )
        notes = [*self._images.facts(results).notes, *oddities]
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
            bounds = _piece_bounds(self._split, index, results)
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

    def _dense_stage(self, path: Path) -> Handle[images.DenseFacts]:
        return handles.each(
            f"index dense {self.name}",
            "index",
            images.join_dense,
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

    def _framed_pool_stage(self) -> Handle[batching.PoolFacts]:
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

    def _framed_dialogs_stage(self) -> Handle[batching.Oddities]:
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
        earlier = _piece_ledger(self.name, self._split, self._dialogs.index, results)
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
        rejects = stage.located(results, REJECTS, [[_dialog_source(self._split)]])
        return SplitLedger(self.name, stage.facts(results).kept, [*earlier.rejects, *rejects])


def _piece_ledger(name: str, split: Split, index: Handle[PieceFacts], results: Results) -> SplitLedger:
    """What reading the dialogs kept, and what it left out."""
    kept = sum(piece.rows for piece in index.blobs(results, "dialogs"))
    starts = _piece_bounds(split, index, results)[:-1]
    sources = [[_dialog_source(split, start)] for start in starts]
    return SplitLedger(name, kept, index.located(results, REJECTS, sources))


def _piece_bounds(split: Split, index: Handle[PieceFacts], results: Results) -> list[int]:
    """The position in the file at which each piece starts, and then the one at which the last piece ends."""
    counts = [piece.count for piece in index.all_facts(results)]
    return list(accumulate(counts, initial=split.rows[0] if split.rows else 0))


def _dialog_source(split: Split, offset: int = 0) -> Source:
    return Source(file=str(split.dialogs), unit="dialog", offset=offset)
