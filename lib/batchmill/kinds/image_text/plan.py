"""The stages of an image_text build, and what the cache takes from them.

Each task has its own index stages, which end in portions of samples. The stages after them are the same for all tasks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.cache.origins import FOLDER
from batchmill.columns.arrays import Array
from batchmill.errors import LISTED, InputError, counted, quoted
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.image_text import batching, class_folders, features, indexing, processor, tables, tokenizing, vqa
from batchmill.kinds.image_text.batching import BatchFacts, Frame
from batchmill.kinds.image_text.classification import classification_index
from batchmill.kinds.image_text.indexing import Index, Portion, SampleFacts
from batchmill.kinds.image_text.photo_tables import PhotoTables
from batchmill.kinds.image_text.recipe import CAPTIONING, OWN_PHOTOS, TRAIN, WITH_CLASSES, ImageTextRecipe
from batchmill.kinds.image_text.tokenizing import TokenizerFacts
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.handles import Finished, Handle
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.folders import entries
from batchmill.sources.inputs import Inputs
from batchmill.storage.remote_path import path_of
from batchmill.tabular.carry import Carry
from batchmill.tabular.cells import listed
from batchmill.tokenizing import hub_tokenizer


def plan(recipe: ImageTextRecipe, inputs: Inputs) -> Plan:
    planner = _Planner(recipe, inputs)
    return handles.plan_of(planner.stages, planner.cache_spec)


@dataclass(frozen=True)
class _TextStages:
    tokenizer: Handle[TokenizerFacts]
    tokens: Handle[NoFacts]


@dataclass(frozen=True)
class _Batched:
    """A portion with its finished batch shard."""

    portion: Portion
    done: Finished[BatchFacts]


class _Planner:
    _catalog: features.Catalog  # known once the features stage has listed its shards

    def __init__(self, recipe: ImageTextRecipe, inputs: Inputs) -> None:
        self._recipe = recipe
        self._inputs = inputs
        self._as_viewed = recipe.task == "classification"
        self._index = _index_of(recipe, inputs)
        self._portions = self._index.portions
        self._processor = self._processor_stage(recipe.model) if recipe.model else None
        self._model_stages = [self._processor] if self._processor else []
        tokenizer = None if recipe.task in WITH_CLASSES else recipe.tokenizer or recipe.model
        self._text = self._text_stages(tokenizer) if tokenizer else None

        # Decoding can take hours, so it waits until the tokenizer and the annotations are known to be sound.
        first = [self._text.tokenizer, *self._index.stages] if self._text else [*self._index.stages]
        first = [*self._model_stages, *first]
        self._features = self._features_stage(first)
        heavy = [self._text.tokens, self._features] if self._text else [self._features]
        self._batch = handles.listed(
            "batch", "batch", self._batch_shards, facts=BatchFacts, needs=[*first, *heavy], version=2, check=self._check
        )
        self.stages = [*first, *heavy, self._batch]

    def _processor_stage(self, model: str) -> Handle[processor.ProcessorFacts]:
        return handles.each(
            "processor",
            "features",
            processor.read_processor,
            files=handles.later(lambda _: processor.source_files(model, self._inputs)),
            hub_name=None if path_of(model).is_absolute() else model.partition("@")[0],
            libraries=processor.LIBRARIES,
        )

    def _text_stages(self, name: str) -> _TextStages:
        if tokenizing.is_model_file(name):
            file = _hashed(self._inputs, path_of(name))
            tokenizer = handles.each(
                "tokenizer", "tokenize", tokenizing.save_model, file=file, libraries=["sentencepiece"]
            )
        else:
            tokenizer = self._hub_stage(name)

        def shards(results: Results) -> list[Shard]:
            saved = tokenizer.only(results)
            parts = [part for portion in self._portions for part in portion.texts(results)]
            return [tokenizing.shard_for(part, saved) for part in parts]

        needs = [tokenizer, *self._index.stages]
        tokens = handles.listed(
            "tokenize", "tokenize", shards, facts=NoFacts, needs=needs, libraries=tokenizer.libraries
        )
        return _TextStages(tokenizer, tokens)

    def _hub_stage(self, name: str) -> Handle[TokenizerFacts]:
        """BEiT-3's tasks need the special tokens that its models have."""
        is_models = not self._recipe.tokenizer
        find_files = processor.tokenizer_files if is_models else hub_tokenizer.source_files
        files = handles.later(lambda _: find_files(name, self._inputs), *self._model_stages)
        libraries = hub_tokenizer.LIBRARIES
        if self._recipe.task in OWN_PHOTOS:
            return handles.each(
                "tokenizer", "tokenize", tokenizing.save_any, files=files, is_models=is_models, libraries=libraries
            )
        needs_mask = self._recipe.task in CAPTIONING
        return handles.each(
            "tokenizer", "tokenize", tokenizing.save_hub, files=files, needs_mask=needs_mask, libraries=libraries
        )

    def _features_stage(self, needs: Sequence[Stage]) -> Handle[features.ImageFacts]:
        recipe = self._recipe

        def settings(results: Results) -> features.DecodeSettings:
            view = tables.view_of(self._info(results))
            return features.DecodeSettings(view, recipe.exif, recipe.max_side, recipe.allow_truncated, self._as_viewed)

        def photo_groups(results: Results) -> list[list[features.Photo]]:
            if self._text:
                tables.check_mask_prob(recipe.augment.mask_prob, self._info(results))
            for split in recipe.splits:
                self._check_annotations(results, split)
            self._carry(results)  # only to refuse a misspelt column before the long work
            self._catalog = features.Catalog(self._index, results, self._inputs)
            return self._catalog.photo_groups(recipe.image_store, settings(results))

        return handles.each(
            "features",
            "features",
            features.image_shard,
            photos=handles.for_each(photo_groups, *needs),
            treatment=handles.later(settings, *needs),
            version=2,
            libraries=["pillow"],
            expected_bytes=features.expected_bytes,
        )

    def _check_annotations(self, results: Results, split: str) -> None:
        portions = [portion for portion in self._portions if portion.split == split]
        kept = sum(portion.samples(results).rows for portion in portions)
        sources = portions[0].sources(results)
        where = sources[0].file if sources else "its share of the table"
        ledger = SplitLedger(split, kept, [portion.rejects(results) for portion in portions])
        ledger.check(self._recipe.max_bad_rows, if_empty=f"has no samples in {where}")
        if portions[0].texts(results) and not self._text:
            raise InputError(f"split `{split}` has text, so the recipe needs `tokenizer`")

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        """One for each portion. A shard is told only of its own bad images, so that others do not change its key."""
        faults = self._catalog.faults(self._features.finished(results))
        bad_rows = np.array(list(faults), np.int64)
        frame = None
        token_parts = []
        if self._text:
            ids = self._text.tokenizer.facts(results)
            frame = Frame(self._info(results)["max_length"], ids.bos_token_id, ids.eos_token_id, ids.pad_token_id)
            token_parts = self._text.tokens.blobs(results, tokenizing.TOKENS)
        remaining_parts = iter(token_parts)  # one for each part of texts, in the order of the portions
        for portion in self._portions:
            images = self._catalog.rows.get(portion.name)
            used_bad_rows = [] if images is None else np.intersect1d(images, bad_rows).tolist()
            yield partial(
                batching.batch_shard,
                samples=portion.samples(results),
                tokens=[next(remaining_parts) for _ in portion.texts(results)],
                frame=frame,
                images=images,
                faults={str(row): faults[row] for row in used_bad_rows},
                folder_source=len(portion.sources(results)),
                has_records=portion.has_records,
                carried=self._carry(results).columns(portion.name),
            )

    def _carry(self, results: Results) -> Carry:
        return Carry(self._index.tables.indexes if self._index.tables else {}, results)

    def _batched(self, results: Results) -> list[_Batched]:
        return [_Batched(*pair) for pair in zip(self._portions, self._batch.finished(results), strict=True)]

    def _batched_in(self, results: Results, split: str) -> list[_Batched]:
        return [batched for batched in self._batched(results) if batched.portion.split == split]

    def _ledger(self, results: Results, split: str) -> SplitLedger:
        """A record can be rejected by the index step or by the batch step."""
        kept = 0
        rejects = []
        for batched in self._batched_in(results, split):
            kept += batched.done.facts.kept
            rejects.append(batched.portion.rejects(results))
            rejects.append(LocatedBlob(batched.done.blobs[REJECTS], batched.portion.sources(results)))
        return SplitLedger(split, kept, rejects)

    def _check(self, results: Results) -> None:
        def bad_images() -> str:
            return self._catalog.fault_list(self._features.finished(results))

        for split in self._recipe.splits:
            self._ledger(results, split).check(self._recipe.max_bad_rows, hint=bad_images)

    def cache_spec(self, results: Results) -> CacheSpec:
        info = self._info(results)
        labels = info.get("labels", ())
        parts = {tables.IMAGE_TABLE: self._features.blobs(results, features.IMAGES)}
        for batched in self._batched(results):
            if exported := batched.done.numbered(batching.EXPORTED):
                parts[tables.export_table(batched.portion.name)] = exported

        splits = {}
        notes = list(self._notes(results))
        for split in self._recipe.splits:
            parts[split] = []
            for batched in self._batched_in(results, split):
                parts[split] += batched.done.numbered(batching.SERVED)
            splits[split] = self._split_spec(results, split, info)
            if labels and self._has_labels(results, split):
                notes += _label_notes(self._recipe.task, split, _label_ids(parts[split]), labels)
        cleaned = self._index.tables.cleaned(results) if self._index.tables else {}
        return CacheSpec(info, splits, parts, self._files(results), list(dict.fromkeys(notes)), cleaned=cleaned)

    def _has_labels(self, results: Results, split: str) -> bool:
        return any({"label", "labels"}.intersection(one.done.facts.columns) for one in self._batched_in(results, split))

    def _split_spec(self, results: Results, split: str, info: Mapping[str, Any]) -> SplitSpec:
        filled = [batched for batched in self._batched_in(results, split) if batched.done.facts.kept]
        origins = []
        for batched in filled:
            portion = batched.portion
            sources = [*portion.sources(results), Source(file=str(portion.image_folder), unit=FOLDER)]
            origins += [LocatedBlob(part, sources) for part in batched.done.numbered(ORIGINS)]
        batch_keys = self._carry(results).with_batch_keys(split, tables.batch_keys(info, filled[0].done.facts.columns))
        return self._ledger(results, split).spec(batch_keys, origins)

    def _info(self, results: Results) -> dict[str, Any]:
        tokenizer = self._text.tokenizer.facts(results) if self._text else None
        labels = None
        if self._index.vocab:
            (labels,) = self._index.vocab.blob(results, VOCAB_FILE).json().values()
        of_model = self._processor.facts(results) if self._processor else None
        return tables.cache_info(self._recipe, tokenizer, labels, of_model)

    def _files(self, results: Results) -> dict[str, Blob]:
        files: dict[str, Blob] = {}
        if self._text:
            files.update(self._text.tokenizer.only(results).blobs)
        if self._index.vocab:
            files.update(self._index.vocab.only(results).blobs)
        return files

    def _notes(self, results: Results) -> Iterator[str]:
        yield from self._index.notes(results)
        yield from self._carry(results).notes()
        would_mask = self._recipe.task in CAPTIONING and not self._recipe.model
        if would_mask and self._text and self._text.tokenizer.facts(results).mask_token_id is None:
            yield "the tokenizer has no mask token, so the batches have no `masked_tokens`"
        for portion in self._portions:
            yield from portion.stage.facts(results).notes
            if portion.split is None and (count := portion.samples(results).rows):
                yield f"the recipe has no `train` to take the {count:,} questions of `val` past `rest_val_images`"
            if self._recipe.task == "captioning" and not portion.texts(results):
                column = self._recipe.paired_column
                yield f"split `{portion.split}` has no column `{column}`, so its batches have only images"
        for split in self._recipe.splits:
            if count := sum(batched.done.facts.with_bos for batched in self._batched_in(results, split)):
                yield double_bos_note(split, count)
        yield from self._catalog.notes(self._features.finished(results), self._as_viewed)


def _label_ids(parts: Sequence[Blob]) -> Array:
    """Each sample's class, or all the answers of each VQA sample."""
    views = (part.view() for part in parts)
    return np.concatenate([rows["label"] if "label" in rows else rows["labels"].values for rows in views])


def _label_notes(task: str, split: str, labels: Array, names: Sequence[str]) -> Iterator[str]:
    """What is likely a mistake in the labels of the samples that a split keeps."""
    if unlabelled := int((labels == tables.NO_LABEL).sum()):
        yield f"split `{split}`: no label, so the label {tables.NO_LABEL}, for {counted(unlabelled, 'sample')}"
    counts = np.bincount(labels[labels != tables.NO_LABEL].astype(np.int64), minlength=len(names))
    used = np.flatnonzero(counts)
    if len(used) == 1 and (split == TRAIN or counts.sum() > 1):
        noun = "answer" if task == "vqav2" else "class"
        yield f"split `{split}` has only one {noun}, {quoted(names[used[0]])}"
    if split == TRAIN and not counts.all():
        lacking = sorted(names[label] for label in np.flatnonzero(counts == 0).tolist())
        yield f"`train` lacks samples for {len(lacking):,} of the {len(names):,} labels: {listed(lacking, LISTED)}"


# Each task's index stages


def _index_of(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    if recipe.task == "classification":
        return classification_index(recipe, inputs)
    if recipe.task in OWN_PHOTOS:
        return _table_index(recipe, inputs)
    if recipe.task == "imagenet":
        return _class_index(recipe)
    if recipe.task == "vqav2":
        return _vqa_index(recipe, inputs)
    return _annotation_index(recipe, inputs)


def _table_index(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    photo_tables = PhotoTables(recipe, inputs)
    portions = [_table_portion(recipe, split, photo_tables) for split in recipe.splits]
    stages = [*photo_tables.stages, *(portion.stage for portion in portions)]
    return Index(stages, portions, notes=photo_tables.notes, tables=photo_tables)


def _table_portion(recipe: ImageTextRecipe, split: str, photo_tables: PhotoTables) -> Portion:
    index = photo_tables.indexes[split]

    def has_text(results: Results) -> bool:
        lack = index.lack(results, [recipe.paired_column])
        if lack and split == TRAIN:
            raise InputError(f'{lack}. Name the column of captions, as in `inputs = {{ caption = "..." }}`.')
        return not lack

    def chunks(results: Results) -> list[Blob]:
        return [chunk.blob for chunk in index.chunks(results, split)]

    stage = handles.each(
        f"index samples {split}",
        "index",
        indexing.index_captions,
        split=split,
        has_text=handles.later(has_text, *photo_tables.stages),
        chunks=handles.later(chunks, *photo_tables.stages),
        wanted=index.wanted,
        image_column=photo_tables.image_column,
        text_column=recipe.paired_column,
        carried=index.carried,
        version=2,
    )
    return Portion(split, split, stage, recipe.images_of(split), partial(photo_tables.sources, split=split))


def _class_index(recipe: ImageTextRecipe) -> Index:
    folders = class_folders.ClassFolders({split: recipe.images_of(split) for split in recipe.splits})
    classes = handles.later(lambda _: folders.classes())
    vocab = handles.each("vocab", "vocab", class_folders.save_classes, classes=classes)

    def portion_of(split: str) -> Portion:
        images = handles.later(lambda _: folders.images_by_class(split), vocab)
        stage = handles.each(f"index {split}", "index", class_folders.index_classes, split=split, images=images)
        root = recipe.images_of(split)
        return Portion(split, split, stage, root, _fixed_sources("image", root), has_records=False)

    portions = [portion_of(split) for split in recipe.splits]
    return Index([vocab, *(portion.stage for portion in portions)], portions, vocab, lambda _: folders.notes())


def _vqa_index(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    joins = {split: _vqa_join(recipe, inputs, split) for split in recipe.splits}
    if recipe.answer_vocab:
        vocab = handles.each("vocab", "vocab", vqa.given_answers, file=_hashed(inputs, recipe.answer_vocab))
    else:
        annotated = [joins[split] for split in (TRAIN, "val") if split in joins]
        counts = handles.later(lambda results: [join.blob(results, vqa.COUNTS) for join in annotated], *annotated)
        vocab = handles.each("vocab", "vocab", vqa.count_answers, counts=counts, least=recipe.min_answer_count)

    labelled = {}
    for split, join in joins.items():
        labelled[split] = handles.each(
            f"vocab labels {split}",
            "vocab",
            vqa.label_questions,
            split=split,
            joined=join.only_blob(vqa.JOINED),
            vocab=vocab.only_blob(VOCAB_FILE),
            normalise=recipe.normalize_answers,
            held_out=recipe.rest_val_images,
        )

    portions = []
    for split in sorted(recipe.splits, key=lambda name: name != TRAIN):  # so `train` starts with its own questions
        portions += _vqa_portions(recipe, split, labelled[split])
    return Index([*joins.values(), vocab, *labelled.values()], portions, vocab)


def _vqa_join(recipe: ImageTextRecipe, inputs: Inputs, split: str) -> Handle[object]:
    def image_names(_: Results) -> list[str]:
        _folders, files = entries(recipe.images_of(split))
        return list(filter(vqa.is_image, files))

    return handles.each(
        f"index {split}",
        "index",
        vqa.join_questions,
        names=handles.later(image_names),
        annotations=_hashed(inputs, recipe.splits[split].annotation_file()),
        questions=_hashed(inputs, recipe.splits[split].questions),
        version=2,
    )


def _vqa_portions(recipe: ImageTextRecipe, split: str, stage: Handle[SampleFacts]) -> list[Portion]:
    folder = recipe.images_of(split)
    sources = _fixed_sources("record", recipe.splits[split].questions, recipe.splits[split].annotation_file())
    if split != "val":
        return [Portion(split, split, stage, folder, sources)]
    trainable_split = TRAIN if TRAIN in recipe.splits else None
    return [
        Portion(tables.REST_VAL, split, stage, folder, sources),
        Portion(tables.TRAINABLE_VAL, trainable_split, stage, folder, sources),
    ]


def _annotation_index(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    """For the tasks in which a split is one file of annotations."""
    unit = "line" if recipe.task == "nlvr2" else "record"
    portions = []
    for split in recipe.splits:
        stage = _annotation_stage(recipe, inputs, split)
        sources = _fixed_sources(unit, recipe.splits[split].annotation_file())
        portions.append(Portion(split, split, stage, recipe.images_of(split), sources))
    return Index([portion.stage for portion in portions], portions)


def _annotation_stage(recipe: ImageTextRecipe, inputs: Inputs, split: str) -> Handle[SampleFacts]:
    def subfolders(_: Results) -> list[str]:
        folders, _files = entries(recipe.images_of(split))
        return folders

    name = f"index {split}"
    file = _hashed(inputs, recipe.splits[split].annotation_file())
    if recipe.task == "nlvr2":
        folders = handles.later(subfolders)
        return handles.each(name, "index", indexing.index_nlvr2, file=file, split=split, folders=folders, version=2)
    if recipe.task == "nocaps" and split != TRAIN:
        return handles.each(name, "index", indexing.index_nocaps, file=file, split=split, version=2)
    return handles.each(
        name,
        "index",
        indexing.index_karpathy,
        file=file,
        split=split,
        has_restval=recipe.task != "flickr30k",
        is_captioning=recipe.task in CAPTIONING,
        version=2,
    )


def _hashed(inputs: Inputs, path: Path | None) -> handles.Later:
    """A file as a shard's argument. It is hashed only when its stage starts."""
    return handles.later(lambda _: inputs.file(path) if path else None)


def _fixed_sources(unit: str, *files: Path | None) -> Callable[[Results], list[Source]]:
    """Sources that the recipe names, so that they depend on no result."""
    return lambda _: [Source(file=str(file), unit=unit) for file in files if file]
