"""The stages of an image_text build, and what the cache takes from them.

Each task has its own `index_stages`, which end in portions of samples. The later stages are the same for all tasks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.cache.origins import FOLDER
from batchmill.errors import InputError
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.image_text import batching, catalog, features, processor, tables, tokenizing
from batchmill.kinds.image_text.batching import BatchFacts, Frame
from batchmill.kinds.image_text.index_stages import hashed, index_of
from batchmill.kinds.image_text.indexing import Portion
from batchmill.kinds.image_text.notes import label_ids, label_notes
from batchmill.kinds.image_text.recipe import ImageTextRecipe
from batchmill.kinds.image_text.task_rules import CAPTIONING, OWN_PHOTOS, WITH_CLASSES
from batchmill.kinds.image_text.tokenizing import TokenizerFacts
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.handles import Finished, Handle
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.hub import repository_of
from batchmill.sources.inputs import Inputs
from batchmill.storage.remote_path import path_of
from batchmill.tabular.carry import Carry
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
    _catalog: catalog.Catalog  # known once the features stage has listed its shards

    def __init__(self, recipe: ImageTextRecipe, inputs: Inputs) -> None:
        self._recipe = recipe
        self._inputs = inputs
        self._as_viewed = recipe.task == "classification"
        self._index = index_of(recipe, inputs)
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
            "batch", "batch", self._batch_shards, facts=BatchFacts, needs=[*first, *heavy], version=3, check=self._check
        )
        self.stages = [*first, *heavy, self._batch]

    def _processor_stage(self, model: str) -> Handle[processor.ProcessorFacts]:
        return handles.each(
            "processor",
            "features",
            processor.read_processor,
            files=handles.later(lambda _: processor.source_files(model, self._inputs)),
            hub_name=repository_of(model),
            libraries=processor.LIBRARIES,
        )

    def _text_stages(self, name: str) -> _TextStages:
        if tokenizing.is_model_file(name):
            file = hashed(self._inputs, path_of(name))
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
            "tokenize", "tokenize", shards, facts=NoFacts, needs=needs, version=2, libraries=tokenizer.libraries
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
                "tokenizer",
                "tokenize",
                tokenizing.save_any,
                files=files,
                is_models=is_models,
                version=2,
                libraries=libraries,
            )
        needs_mask = self._recipe.task in CAPTIONING
        return handles.each(
            "tokenizer",
            "tokenize",
            tokenizing.save_hub,
            files=files,
            needs_mask=needs_mask,
            version=2,
            libraries=libraries,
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
            self._catalog = catalog.Catalog(self._index, results, self._inputs)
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
                notes += label_notes(self._recipe.task, split, label_ids(parts[split]), labels)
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
