"""The stages of an image_text build, and what the cache takes from them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.cache.origins import FOLDER
from batchmill.columns.arrays import Array
from batchmill.errors import InputError
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.image_text import nlvr2, oddities, tables, tokenizing
from batchmill.kinds.image_text.batch_step import Frame, batch_shard
from batchmill.kinds.image_text.catalog import Catalog, expected_bytes
from batchmill.kinds.image_text.indexes import VOCAB, index_of
from batchmill.kinds.image_text.recipe import CAPTIONING, ImageTextRecipe
from batchmill.kinds.image_text.samples import Portion
from batchmill.kinds.image_text.tokenizing import TOKENIZER
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import Blob, Receipt, blobs_named
from batchmill.sources.inputs import Inputs

TOKENIZE, FEATURES, BATCH = "tokenize", "features", "batch"


def plan(recipe: ImageTextRecipe, inputs: Inputs) -> Plan:
    stages = _Stages(recipe, inputs)
    return Plan(stages.listed(), stages.draft)


class _Stages:
    _catalog: Catalog  # known once the features stage has listed its shards

    def __init__(self, recipe: ImageTextRecipe, inputs: Inputs) -> None:
        self._recipe, self._inputs, self._index = recipe, inputs, index_of(recipe, inputs)
        self._portions = self._index.portions

    def listed(self) -> list[Stage]:
        recipe, stages = self._recipe, list(self._index.stages)
        if recipe.tokenizer:
            stages.insert(0, tokenizing.tokenizer_stage(recipe.tokenizer, recipe.task in CAPTIONING, self._inputs))
        first = [stage.name for stage in stages]
        if recipe.tokenizer:
            libraries = tokenizing.libraries_of(recipe.tokenizer)
            stages.append(Stage(TOKENIZE, "tokenize", self._tokenize_shards, first, libraries=libraries))
        stages.append(
            Stage(
                FEATURES,
                "features",
                self._image_shards,
                first,
                version=2,
                libraries=["pillow"],
                expected_bytes=expected_bytes,
            )
        )
        needs = [stage.name for stage in stages]
        return [*stages, Stage(BATCH, "batch", self._batch_shards, needs, version=2, check=self._check)]

    def _tokenize_shards(self, results: Results) -> list[Shard]:
        return [tokenizing.tokenize_shard(results, part) for own in self._portions for part in own.texts(results)]

    def _image_shards(self, results: Results) -> Iterator[Shard]:
        """Bad annotations are refused first, as decoding can take hours."""
        for split in self._recipe.splits:
            portions = [portion for portion in self._portions if portion.split == split]
            kept = sum(own.samples(results).rows for own in portions)
            check_bad_rows(split, kept, [own.rejects(results) for own in portions], self._recipe.max_bad_rows)
            if not kept:
                where = next((source.file for source in portions[0].sources(results)), "its share of the table")
                raise InputError(f"split `{split}` has no samples in {where}")
            if portions[0].texts(results) and not self._recipe.tokenizer:
                raise InputError(f"split `{split}` has text, so the recipe needs `tokenizer`")
        self._catalog = Catalog(self._recipe, self._portions, results, self._inputs)
        return self._catalog.shards()

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        faults, tokenized, frame = self._catalog.faults(results[FEATURES]), iter(results.get(TOKENIZE, ())), None
        if self._recipe.tokenizer:
            frame = Frame(self._recipe.max_length, *map(results[TOKENIZER][0].facts.__getitem__, tokenizing.IDS[:3]))
        for portion in self._portions:
            images = self._catalog.rows.get(portion)
            used = [] if images is None else np.intersect1d(images, np.array(list(faults), np.int64)).tolist()
            yield partial(
                batch_shard,
                samples=portion.samples(results),
                tokens=[next(tokenized).blobs["tokens"] for _ in portion.texts(results)],
                frame=frame,
                images=images,
                faults={str(row): faults[row] for row in used},
                folder_source=len(portion.sources(results)),
                has_records=self._recipe.task != "imagenet",
            )

    def _finished(self, results: Results, split: str) -> list[tuple[Portion, Receipt]]:
        return [pair for pair in zip(self._portions, results[BATCH], strict=True) if pair[0].split == split]

    def _rejects(self, results: Results, split: str) -> Iterator[LocatedBlob]:
        for portion, receipt in self._finished(results, split):
            yield from (portion.rejects(results), LocatedBlob(receipt.blobs["rejects"], portion.sources(results)))

    def _check(self, results: Results) -> None:
        for split in self._recipe.splits:
            kept = sum(receipt.facts["kept"] for _, receipt in self._finished(results, split))
            try:
                check_bad_rows(split, kept, list(self._rejects(results, split)), self._recipe.max_bad_rows)
            except InputError as error:
                raise InputError(f"{error}{self._catalog.fault_list(results[FEATURES])}") from None

    def draft(self, results: Results) -> CacheSpec:
        files = {
            name: blob
            for stage in (TOKENIZER, VOCAB)
            for one in results.get(stage, ())
            for name, blob in one.blobs.items()
        }
        info = _info(self._recipe, results, files.get(VOCAB_FILE))
        parts = {tables.IMAGE_TABLE: blobs_named(results[FEATURES], "images")}
        for portion, receipt in zip(self._portions, results[BATCH], strict=True):
            if receipt.facts["parts"]:
                parts[tables.INDEX_PREFIX + portion.name] = _parts(receipt, "index")
        splits = {}
        for split in self._recipe.splits:
            finished = [
                (portion, receipt) for portion, receipt in self._finished(results, split) if receipt.facts["kept"]
            ]
            parts[split] = [blob for _, receipt in finished for blob in _parts(receipt, "rows")]
            origins = [
                LocatedBlob(blob, [*portion.sources(results), Source(file=str(portion.images), unit=FOLDER)])
                for portion, receipt in finished
                for blob in _parts(receipt, "origins")
            ]
            keys = tables.batch_keys(self._recipe, finished[0][1].facts["columns"], len(info.get("labels", ())))
            splits[split] = SplitSpec(
                sum(blob.rows for blob in parts[split]), keys, origins, list(self._rejects(results, split))
            )
        notes = list(self._notes(results))
        noun = "answer" if self._recipe.task == "vqav2" else "class"
        for split in splits:
            if splits[split].batch_keys.keys() & {"label", "labels"}:
                notes += oddities.label_notes(split, _label_ids(parts[split]), info["labels"], noun)
        return CacheSpec(info, splits, parts, files, list(dict.fromkeys(notes)))

    def _notes(self, results: Results) -> Iterator[str]:
        yield from self._index.notes(results)
        for portion in self._portions:
            yield from results[portion.stage][0].facts.get("notes", ())
            if portion.split is None and (count := portion.samples(results).rows):
                yield f"the recipe has no `train` to take the {count:,} questions of `val` past `rest_val_images`"
            if self._recipe.task == "captioning" and not portion.texts(results):
                yield f"split `{portion.split}` has no column `text`, so its batches have only images"
        for split in self._recipe.splits:
            if count := sum(receipt.facts["with_bos"] for _, receipt in self._finished(results, split)):
                yield double_bos_note(split, count)
        yield from self._catalog.notes(results[FEATURES])


def _parts(receipt: Receipt, name: str) -> list[Blob]:
    return [receipt.blobs[f"{name} {number}"] for number in range(receipt.facts["parts"])]


def _label_ids(parts: Sequence[Blob]) -> Array:
    views = (part.view() for part in parts)
    return np.concatenate([rows["label"] if "label" in rows else rows["labels"].values for rows in views])


def _info(recipe: ImageTextRecipe, results: Results, vocab: Blob | None) -> dict[str, Any]:
    keys: Sequence[str] = ["task", "input_size", "mean", "std", "exif", *["crop_pct"] * (recipe.task == "imagenet")]
    info = {key: getattr(recipe, key) for key in keys}
    if recipe.tokenizer:
        info |= {"max_length": recipe.max_length} | {key: results[TOKENIZER][0].facts[key] for key in tokenizing.IDS}
    if vocab:
        (info["labels"],) = vocab.json().values()
    return info | ({"labels": nlvr2.LABELS} if recipe.task == "nlvr2" else {})
