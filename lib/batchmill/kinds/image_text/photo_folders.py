"""A user's own folder of photos, with or without classes, and the splits that are held out of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

from batchmill.errors import InputError, counted
from batchmill.kind.images import still_suffixes
from batchmill.kinds.image_text import class_folders, folder_notes
from batchmill.kinds.image_text.catalog import HEADER
from batchmill.kinds.image_text.indexing import SampleFacts, Samples
from batchmill.kinds.image_text.recipe import ImageTextRecipe
from batchmill.kinds.image_text.tables import NO_LABEL
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.recipe.settings import PREDICT, TRAIN
from batchmill.sources.folders import Scanned, scan_files
from batchmill.sources.inputs import Inputs
from batchmill.tabular.holdout import Holdout


class LabelledPhoto(NamedTuple):
    path: str
    label: int


@shard("image_text.index_folder")
def index_folder(out: Output, *, split: str, photos: Sequence[LabelledPhoto]) -> SampleFacts:
    """A split in which no photo has a label gets no such column."""
    samples = Samples()
    has_labels = any(label != NO_LABEL for _, label in photos)
    for number, (path, label) in enumerate(photos, 1):
        if has_labels:
            samples.add(number=number, image=path, label=label)
        else:
            samples.add(number=number, image=path)
    samples.write(out, split)
    if has_labels or split == PREDICT:
        return SampleFacts()
    return SampleFacts([f"split `{split}` has no class folders, so its batches have only images"])


class PhotoFolder:
    """The folder of the split `name`. It is listed once, when a stage first asks about it."""

    def __init__(self, recipe: ImageTextRecipe, name: str, inputs: Inputs) -> None:
        self._name = name
        self._inputs = inputs
        self._fractions = {other: split.fraction or 0 for other, split in recipe.splits.items() if split.source == name}
        self.root = recipe.images_of(name)
        self.splits = [*self._fractions, name]  # in the order of the holdout's sides

    def classes(self) -> list[str]:
        return list(self._listing.images)

    def photos(self, split: str, classes: Sequence[str]) -> list[LabelledPhoto]:
        """The argument of `index_folder`: by class, and then those without one."""
        by_folder = self._listing.images
        if self._name != PREDICT:
            filled = [name for name, paths in by_folder.items() if paths]
            advice = f"\nIf these photos have no labels, name the split `{PREDICT}`."
            class_folders.check_known(self.root, filled, classes, advice)
        labels = {path: label for label, name in enumerate(classes) for path in by_folder.get(name, ())}
        paths = [*labels, *(path for path in self._paths if path not in labels)]
        if self._fractions and paths:
            paths = [path for path in paths if self._split_of[path] == split]
            if not paths:
                raise InputError(
                    f"split `{split}` gets none of the {counted(len(self._paths), 'photo')} in {self.root}. "
                    "Change `fraction`, or add photos."
                )
        return [LabelledPhoto(path, labels.get(path, NO_LABEL)) for path in paths]

    def notes(self, gives_classes: bool) -> Iterator[str]:
        taken = set(self._loose)
        skipped = [name for name in self._listing.skipped if name not in taken]
        yield from folder_notes.skip_notes(self._name, self.root, replace(self._listing, skipped=skipped))
        if gives_classes:
            yield from folder_notes.layout_notes(self.root, self._listing)

    @cached_property
    def _listing(self) -> class_folders.Listing:
        listing = class_folders.list_classes(self.root, still_suffixes())
        if TRAIN in self.splits:
            class_folders.check_has_classes(self.root, listing)
        return listing

    @cached_property
    def _loose(self) -> list[str]:
        """The photos in the folder itself that are samples. Beside class folders, they are strays."""
        has_classes = any(self._listing.images.values()) or TRAIN in self.splits
        return [] if has_classes and self._name != PREDICT else self._listing.loose

    @cached_property
    def _paths(self) -> list[str]:
        return [*self._loose, *chain.from_iterable(self._listing.images.values())]

    @cached_property
    def _split_of(self) -> dict[str, str]:
        """A photo's content decides, so neither its name nor any other photo moves it. An unreadable one stays."""
        bounds = list(accumulate(self._fractions.values()))
        holdout = Holdout(bounds=bounds, positions=[0], group_by=None, are_paths=False)
        scans = scan_files(self._inputs, self.root, self._paths, HEADER)
        return {
            path: self.splits[holdout.side_of([scanned.digest])] if isinstance(scanned, Scanned) else self._name
            for path, scanned in zip(self._paths, scans, strict=True)
        }
