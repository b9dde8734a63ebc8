"""Each task's index stages."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.errors import InputError
from batchmill.kinds.image_text import answers, classes, oddities, vqa
from batchmill.kinds.image_text.captions import index_captions
from batchmill.kinds.image_text.karpathy import index_karpathy, index_nocaps
from batchmill.kinds.image_text.nlvr2 import index_nlvr2
from batchmill.kinds.image_text.recipe import CAPTIONING, FROM_TABLES, TRAIN, ImageTextRecipe
from batchmill.kinds.image_text.samples import Index, Portion
from batchmill.pipeline.stage import Results, Shard, Stage, Step
from batchmill.sources.folders import entries
from batchmill.sources.inputs import Inputs
from batchmill.tabular.options import Reading
from batchmill.tabular.stages import Needs, table_indexes

VOCAB = "vocab"


def index_of(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    if recipe.task in FROM_TABLES:
        return _tables(recipe, inputs)
    return {"imagenet": _classes, "vqav2": _vqa}.get(recipe.task, _annotated)(recipe, inputs)


def _single(
    name: str,
    step: Step,
    shard: Callable[[str, Results], Shard],
    split: str,
    needs: Sequence[str] = (),
    version: int = 1,
) -> Stage:
    return Stage(f"{name} {split}", step, lambda results: [shard(split, results)], needs, version)


def _fixed(unit: str, *files: Path | None) -> Callable[[Results], list[Source]]:
    return lambda _: [Source(file=str(file), unit=unit) for file in files if file]


def _annotations(recipe: ImageTextRecipe, split: str) -> Path | None:
    return next(iter(recipe.splits[split].annotations or ()), None)


def _annotated(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    def shard(split: str, _: Results) -> Shard:
        file = inputs.file((recipe.splits[split].annotations or [])[0])
        if recipe.task == "nlvr2":
            return partial(index_nlvr2, file=file, split=split, folders=entries(recipe.images_of(split))[0])
        if recipe.task == "nocaps" and split != TRAIN:
            return partial(index_nocaps, file=file, split=split)
        has_restval, is_captioning = recipe.task != "flickr30k", recipe.task in CAPTIONING
        return partial(index_karpathy, file=file, split=split, has_restval=has_restval, is_captioning=is_captioning)

    unit = "line" if recipe.task == "nlvr2" else "record"
    portions = [
        Portion(name, name, f"index {name}", recipe.images_of(name), _fixed(unit, _annotations(recipe, name)))
        for name in recipe.splits
    ]
    return Index([_single("index", "index", shard, name, version=2) for name in recipe.splits], portions)


def _classes(recipe: ImageTextRecipe, _: Inputs) -> Index:
    first = TRAIN if TRAIN in recipe.splits else "val"
    folders = {name: recipe.images_of(name) for name in recipe.splits}

    @cache
    def listing(split: str) -> classes.Listing:
        return classes.list_classes(recipe.images_of(split), None if split == first else list(listing(first).images))

    def shard(split: str, _: Results) -> Shard:
        images = [listing(split).images.get(name, []) for name in listing(first).images]
        return partial(classes.index_classes, split=split, images=images)

    def notes(_: Results) -> list[str]:
        said = [note for name in recipe.splits for note in oddities.skip_notes(name, folders[name], listing(name))]
        return [*said, *oddities.folder_notes(folders[first], listing(first))]

    vocab = Stage(VOCAB, "vocab", lambda _: [partial(classes.save_classes, classes=list(listing(first).images))])
    portions = [Portion(name, name, f"index {name}", path, _fixed("image", path)) for name, path in folders.items()]
    return Index([vocab, *(_single("index", "index", shard, name, [VOCAB]) for name in folders)], portions, notes)


def _vqa(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    def join(split: str, _: Results) -> Shard:
        questions, annotations = recipe.splits[split].questions, _annotations(recipe, split)
        assert questions
        names = [
            name for name in entries(recipe.images_of(split))[1] if name[0] != "." and name.lower().endswith(".jpg")
        ]
        annotated = inputs.file(annotations) if annotations else None
        return partial(vqa.join_questions, questions=inputs.file(questions), annotations=annotated, names=names)

    counting = [f"index {name}" for name in (TRAIN, "val") if name in recipe.splits and not recipe.answer_vocab]

    def vocab(results: Results) -> list[Shard]:
        if recipe.answer_vocab:
            return [partial(answers.given_answers, file=inputs.file(recipe.answer_vocab))]
        counts = [results[stage][0].blobs["counts"] for stage in counting]
        return [partial(answers.count_answers, counts=counts, least=recipe.min_answer_count)]

    def label(split: str, results: Results) -> Shard:
        return partial(
            vqa.label_questions,
            split=split,
            joined=results[f"index {split}"][0].blobs["joined"],
            vocab=results[VOCAB][0].blobs[VOCAB_FILE],
            normalise=recipe.normalize_answers,
            held_out=recipe.rest_val_images,
        )

    def portions() -> Iterator[Portion]:
        for name in sorted(recipe.splits, key=lambda name: name != TRAIN):
            sources = _fixed("record", recipe.splits[name].questions, _annotations(recipe, name))
            portion = partial(Portion, stage=f"vocab labels {name}", images=recipe.images_of(name), sources=sources)
            yield portion(vqa.REST_VAL if name == "val" else name, name)
            if name == "val":
                yield portion(vqa.TRAINABLE_VAL, TRAIN if TRAIN in recipe.splits else None)

    stages = [_single("index", "index", join, name, version=2) for name in recipe.splits] + [
        Stage(VOCAB, "vocab", vocab, counting)
    ]
    stages += [_single("vocab labels", "vocab", label, name, [f"index {name}", VOCAB]) for name in recipe.splits]
    return Index(stages, list(portions()))


def _tables(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    needed, optional = (["image"], ["text"]) if recipe.task in CAPTIONING else (["image", "text"], [])
    needs = Needs(needed, optional, identity=["image"], paths=["image"])
    tables = table_indexes({name: split.table() for name, split in recipe.splits.items()}, Reading(), needs, inputs)

    def shard(split: str, results: Results) -> Shard:
        table, lack = tables[split], tables[split].lack(results, ["text"])
        if lack and split == TRAIN:
            raise InputError(f"{lack}. Rename the column of captions.")
        chunks = [chunk.blob for chunk in table.chunks(results, split)]
        return partial(index_captions, split=split, chunks=chunks, wanted=table.wanted, has_text=not lack)

    def sources(split: str, results: Results) -> list[Source]:
        return [chunk.source for chunk in tables[split].chunks(results, split)]

    stages: list[Stage] = list({table.stage.name: table.stage for table in tables.values()}.values())
    stages += [
        _single("index samples", "index", shard, name, [table.stage.name], version=2) for name, table in tables.items()
    ]
    portions = [
        Portion(name, name, f"index samples {name}", recipe.images_of(name), partial(sources, name)) for name in tables
    ]
    return Index(stages, portions, lambda results: [note for table in tables.values() for note in table.notes(results)])
