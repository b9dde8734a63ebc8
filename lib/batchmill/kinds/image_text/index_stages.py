"""Each task's index stages, which end in portions of samples."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.errors import InputError
from batchmill.kinds.image_text import class_folders, imagenet, karpathy, nlvr2, table_captions, tables, vqa
from batchmill.kinds.image_text.classification import classification_index
from batchmill.kinds.image_text.indexing import Index, Portion, SampleFacts
from batchmill.kinds.image_text.photo_tables import PhotoTables
from batchmill.kinds.image_text.recipe import ImageTextRecipe
from batchmill.kinds.image_text.task_rules import CAPTIONING, OWN_PHOTOS
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.stage import Results
from batchmill.pipeline.store import Blob
from batchmill.recipe.settings import TRAIN
from batchmill.sources.folder_entries import entries
from batchmill.sources.inputs import Inputs


def index_of(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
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
        table_captions.index_captions,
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
    folders = imagenet.ClassFolders({split: recipe.images_of(split) for split in recipe.splits})
    classes = handles.later(lambda _: folders.classes())
    vocab = handles.each("vocab", "vocab", class_folders.save_classes, classes=classes)

    def portion_of(split: str) -> Portion:
        images = handles.later(lambda _: folders.images_by_class(split), vocab)
        stage = handles.each(f"index {split}", "index", imagenet.index_classes, split=split, images=images)
        root = recipe.images_of(split)
        return Portion(split, split, stage, root, _fixed_sources("image", root), has_records=False)

    portions = [portion_of(split) for split in recipe.splits]
    return Index([vocab, *(portion.stage for portion in portions)], portions, vocab, lambda _: folders.notes())


def _vqa_index(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    joins = {split: _vqa_join(recipe, inputs, split) for split in recipe.splits}
    if recipe.answer_vocab:
        vocab = handles.each("vocab", "vocab", vqa.given_answers, file=hashed(inputs, recipe.answer_vocab))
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
        annotations=hashed(inputs, recipe.splits[split].annotation_file()),
        questions=hashed(inputs, recipe.splits[split].questions),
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
    file = hashed(inputs, recipe.splits[split].annotation_file())
    if recipe.task == "nlvr2":
        folders = handles.later(subfolders)
        return handles.each(name, "index", nlvr2.index_nlvr2, file=file, split=split, folders=folders, version=2)
    if recipe.task == "nocaps" and split != TRAIN:
        return handles.each(name, "index", karpathy.index_nocaps, file=file, split=split, version=2)
    return handles.each(
        name,
        "index",
        karpathy.index_karpathy,
        file=file,
        split=split,
        has_restval=recipe.task != "flickr30k",
        is_captioning=recipe.task in CAPTIONING,
        version=2,
    )


def hashed(inputs: Inputs, path: Path | None) -> handles.Later:
    """A file as a shard's argument. It is hashed only when its stage starts."""
    return handles.later(lambda _: inputs.file(path) if path else None)


def _fixed_sources(unit: str, *files: Path | None) -> Callable[[Results], list[Source]]:
    """Sources that the recipe names, so that they depend on no result."""
    return lambda _: [Source(file=str(file), unit=unit) for file in files if file]
