"""The index stages of `classification`: the list of classes, and each split's samples."""

import re
from collections.abc import Collection, Iterator
from decimal import Decimal

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.kinds.image_text import class_folders
from batchmill.kinds.image_text.indexing import Index, Portion
from batchmill.kinds.image_text.photo_folders import PhotoFolder, index_folder
from batchmill.kinds.image_text.recipe import PREDICT, TRAIN, ImageTextRecipe
from batchmill.pipeline import handles
from batchmill.pipeline.stage import Results
from batchmill.sources.inputs import Inputs

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def classification_index(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    return _Stages(recipe, inputs).index


class _Stages:
    def __init__(self, recipe: ImageTextRecipe, inputs: Inputs) -> None:
        self._recipe = recipe
        self._defining = _defining_splits(recipe)
        own = [name for name, split in recipe.splits.items() if split.source is None]
        self._folders = {name: PhotoFolder(recipe, name, inputs) for name in own}
        classes = handles.later(self._found_classes)
        self._vocab = handles.each("vocab", "vocab", class_folders.save_classes, classes=classes)
        portions = [self._folder_portion(split) for split in recipe.splits]
        stages = [self._vocab, *(portion.stage for portion in portions)]
        self.index = Index(stages, portions, self._vocab, self._notes)

    def _found_classes(self, results: Results) -> list[str]:
        return _in_order({name for split in self._defining for name in self._folders[split].classes()})

    def _classes(self, results: Results) -> list[str]:
        classes: list[str] = self._vocab.blob(results, VOCAB_FILE).json()["class"]
        return classes

    def _folder_portion(self, split: str) -> Portion:
        folder = self._folders[self._recipe.splits[split].source or split]
        photos = handles.later(lambda results: folder.photos(split, self._classes(results)), self._vocab)
        stage = handles.each(f"index {split}", "index", index_folder, split=split, photos=photos)
        sources = [Source(file=str(folder.root), unit="image")]
        return Portion(split, split, stage, folder.root, lambda _: sources, has_records=False)

    def _notes(self, results: Results) -> Iterator[str]:
        for name, folder in self._folders.items():
            yield from folder.notes(gives_classes=name in self._defining)
        yield from class_folders.name_notes(self._classes(results))


def _defining_splits(recipe: ImageTextRecipe) -> list[str]:
    """Those whose photos, held out or not, tell what classes there are."""
    if TRAIN in recipe.splits:
        return [recipe.splits[TRAIN].source or TRAIN]
    return [name for name, split in recipe.splits.items() if split.source is None and name != PREDICT]


def _in_order(classes: Collection[str]) -> list[str]:
    """By value if all are numbers, and otherwise by code point."""
    by_code_point = sorted(classes)
    return sorted(by_code_point, key=Decimal) if all(map(_NUMBER.fullmatch, classes)) else by_code_point
