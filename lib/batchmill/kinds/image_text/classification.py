"""The index stages of `classification`: the list of classes, and each split's samples from its folder or its tables."""

import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.errors import InputError
from batchmill.kind.notes import FEWEST_TO_JUDGE, SUSPECT_SHARE
from batchmill.kinds.image_text import class_folders, folder_notes, table_labels
from batchmill.kinds.image_text.indexing import Index, Portion
from batchmill.kinds.image_text.photo_folders import PhotoFolder, index_folder
from batchmill.kinds.image_text.photo_tables import PhotoTables
from batchmill.kinds.image_text.recipe import ImageTextRecipe
from batchmill.kinds.image_text.table_labels import LabelledRows, LabelReading
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.stage import Results
from batchmill.recipe.settings import PREDICT, TRAIN
from batchmill.sources.inputs import Inputs
from batchmill.tabular.profiles import Profile
from batchmill.tabular.spellings import HIDDEN, has_numbers_for_names, plain_spelling

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def classification_index(recipe: ImageTextRecipe, inputs: Inputs) -> Index:
    return _Stages(recipe, inputs).index


class _Stages:
    """An `owner` is a split with a folder or tables of its own, from which others may be held out."""

    def __init__(self, recipe: ImageTextRecipe, inputs: Inputs) -> None:
        self._recipe = recipe
        self._column = recipe.paired_column
        self._defining = _defining_splits(recipe)
        self._photo_tables = PhotoTables(recipe, inputs)
        self._tables = self._photo_tables.owners
        with_folders = [name for name, split in recipe.splits.items() if split.images and not split.annotations]
        self._folders = {name: PhotoFolder(recipe, name, inputs) for name in with_folders}

        self._read = self._photo_tables.stages
        self._found = [self._labels_stage(owner) for owner in self._defining if owner in self._tables]
        classes = handles.later(self._found_classes, *self._read, *self._found)
        self._vocab = handles.each("vocab", "vocab", class_folders.save_classes, classes=classes)
        portions = [self._portion(split) for split in recipe.splits]
        stages = [*self._read, *self._found, self._vocab, *(portion.stage for portion in portions)]
        self.index = Index(stages, portions, self._vocab, self._notes, self._photo_tables)

    # The classes

    def _labels_stage(self, owner: str) -> Handle[None]:
        def rows(results: Results) -> LabelledRows:
            return self._rows(results, owner, self._tables[owner].splits)

        later = handles.later(rows, *self._read)
        return handles.each(f"vocab labels {owner}", "vocab", table_labels.find_labels, rows=later)

    def _found_classes(self, results: Results) -> list[str]:
        """A ClassLabel's names keep their ids, and any other classes follow them."""
        declared = self._declared(results) if self._found or not self._defining else []
        folders = [self._folders[owner] for owner in self._defining if owner in self._folders]
        named = {name for folder in folders for name in folder.classes()}
        in_tables = {label for stage in self._found for label in stage.blob(results, table_labels.FOUND).json()}
        in_tables.difference_update(map(plain_spelling, [*declared, *named]))
        return [*declared, *_in_order(named.difference(declared) | in_tables)]

    def _declared(self, results: Results) -> list[str]:
        """The names of all ClassLabel columns, starting with those of `train`."""
        owners = sorted(self._tables, key=lambda owner: owner not in self._defining)
        profiles = [profile for owner in owners for profile in self._profiles(results, owner).values()]
        return list(dict.fromkeys(chain.from_iterable(map(_class_names, profiles))))

    def _classes(self, results: Results) -> list[str]:
        classes: list[str] = self._vocab.blob(results, VOCAB_FILE).json()["class"]
        return classes

    # Each split's samples

    def _portion(self, split: str) -> Portion:
        owner = self._recipe.splits[split].source or split
        if owner in self._folders:
            return self._folder_portion(split, self._folders[owner])
        stage = handles.each(
            f"index samples {split}",
            "index",
            table_labels.index_labels,
            split=split,
            rows=handles.later(lambda results: self._rows(results, owner, [split]), *self._read),
            classes=handles.later(self._classes, self._vocab),
            has_labels=handles.later(lambda results: not self._lack(results, owner), *self._read),
        )
        sources = partial(self._photo_tables.sources, split=split)
        return Portion(split, split, stage, self._recipe.images_of(split), sources)

    def _folder_portion(self, split: str, folder: PhotoFolder) -> Portion:
        photos = handles.later(lambda results: folder.photos(split, self._classes(results)), self._vocab)
        stage = handles.each(f"index {split}", "index", index_folder, split=split, photos=photos)
        sources = [Source(file=str(folder.root), unit="image")]
        return Portion(split, split, stage, folder.root, lambda _: sources, has_records=False)

    def _rows(self, results: Results, owner: str, splits: Sequence[str]) -> LabelledRows:
        index = self._tables[owner]
        chunks = [chunk for split in splits for chunk in index.chunks(results, split)]
        readings = self._readings(results, owner)
        places = {file: place for place, file in enumerate(readings)}
        return LabelledRows(
            chunks=[chunk.blob for chunk in chunks],
            files=[places[chunk.file] for chunk in chunks],
            readings=list(readings.values()),
            wanted=index.wanted,
            image=self._photo_tables.image_column,
            label=self._column,
            carried=index.carried,
        )

    def _readings(self, results: Results, owner: str) -> dict[str, LabelReading]:
        """By file. One that is no ClassLabel itself may hold the names or the ids of those that are."""
        profiles = self._profiles(results, owner)
        declared = self._declared(results)
        is_hidden = not self._feeds_train(results, owner) and sum(profiles.values(), Profile()).only_minus_one
        readings = {}
        for file, profile in profiles.items():
            if profile.class_names:
                readings[file] = LabelReading(_class_names(profile), holds_only_ids=True, hides=True)
                continue
            if profile.filled and not is_hidden and has_numbers_for_names(declared):
                raise InputError(
                    f"{file}: a number in `{self._column}` could be a ClassLabel's id or its name, as the names are "
                    "numbers too. Save this file with the same ClassLabel, or all files without one."
                )
            readings[file] = LabelReading(declared, holds_only_ids=False, hides=is_hidden)
        return readings

    def _lack(self, results: Results, owner: str) -> str | None:
        """Why these tables have no labels. A column that is wholly empty counts as absent, except in `train`."""
        lack = self._tables[owner].lack(results, [self._column])
        if self._feeds_train(results, owner):
            if lack:
                raise InputError(f"{lack}. Name the column of labels in `target`.")
            return None
        is_blank = not any(profile.filled for profile in self._profiles(results, owner).values())
        return lack or (f"the column `{self._column}` is empty in every row" if is_blank else None)

    def _feeds_train(self, results: Results, owner: str) -> bool:
        return TRAIN in self._tables[owner].splits

    def _profiles(self, results: Results, owner: str) -> dict[str, Profile]:
        return self._tables[owner].profiles(results, self._column)

    # Notes

    def _notes(self, results: Results) -> Iterator[str]:
        for owner, folder in self._folders.items():
            yield from folder.notes(gives_classes=owner in self._defining)
        for owner in self._tables:
            yield from self._table_notes(results, owner)
        classes = self._classes(results)
        yield from folder_notes.name_notes(classes)
        if self._found and HIDDEN in classes:
            yield f"{HIDDEN} is a class. If it means that a photo has no label, leave those rows out of the table"

    def _table_notes(self, results: Results, owner: str) -> Iterator[str]:
        yield from self._tables[owner].notes(results)
        if owner != PREDICT and (lack := self._lack(results, owner)):
            yield f"split `{owner}` has no labels, so its batches have only images: {lack}"
        profiles = self._profiles(results, owner).values()
        if any(_class_names(profile) != list(profile.class_names) for profile in profiles):
            yield "the ClassLabel names repeat, so the labels are their ids"
        rows = sum(profile.filled for profile in profiles)
        count = len(self._classes(results))
        if self._feeds_train(results, owner) and count >= max(FEWEST_TO_JUDGE, SUSPECT_SHARE * rows):
            yield f"split `{owner}` has {count:,} classes in {rows:,} rows; check that `target` names the labels"


def _class_names(profile: Profile) -> list[str]:
    """Of a ClassLabel, by id. Names that repeat, as ImageNet's `crane` does, would join classes, so ids stand in."""
    names = list(profile.class_names)
    return names if len(set(names)) == len(names) else list(map(str, range(len(names))))


def _defining_splits(recipe: ImageTextRecipe) -> list[str]:
    """Those whose photos, held out or not, tell what classes there are."""
    if TRAIN in recipe.splits:
        return [recipe.splits[TRAIN].source or TRAIN]
    return [name for name, split in recipe.splits.items() if split.source is None and name != PREDICT]


def _in_order(classes: Collection[str]) -> list[str]:
    """By value if all are numbers, and otherwise by code point."""
    by_code_point = sorted(classes)
    return sorted(by_code_point, key=Decimal) if all(map(_NUMBER.fullmatch, classes)) else by_code_point
