"""The folders of the task `imagenet` as samples."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from batchmill.kinds.image_text.class_folders import SUFFIXES, Listing, check_has_classes, check_known, list_classes
from batchmill.kinds.image_text.folder_notes import layout_notes, name_notes, skip_notes
from batchmill.kinds.image_text.indexing import SampleFacts, Samples
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.recipe.settings import TRAIN


@shard("batchmill.kinds.image_text.classes.index_classes")
def index_classes(out: Output, *, split: str, images: Sequence[Sequence[str]]) -> SampleFacts:
    """`images` has a list of paths for each class."""
    samples = Samples()
    labelled = ((path, label) for label, paths in enumerate(images) for path in paths)
    for number, (path, label) in enumerate(labelled, 1):
        samples.add(number=number, image=path, label=label)
    samples.write(out, split)
    return SampleFacts()


class ClassFolders:
    """The folders of all splits. Each is listed once, when a stage first asks about it."""

    def __init__(self, roots: Mapping[str, Path]) -> None:
        self._roots = roots
        self._defining_split = TRAIN if TRAIN in roots else "val"  # its folders are the classes
        self._listings: dict[str, Listing] = {}

    def classes(self) -> list[str]:
        return list(self._listing(self._defining_split).images)

    def images_by_class(self, split: str) -> list[list[str]]:
        return [self._listing(split).images.get(name, []) for name in self.classes()]

    def notes(self) -> Iterator[str]:
        for split, root in self._roots.items():
            yield from skip_notes(split, root, self._listing(split))
        yield from layout_notes(self._roots[self._defining_split], self._listing(self._defining_split))
        yield from name_notes(self.classes())

    def _listing(self, split: str) -> Listing:
        if split not in self._listings:
            root = self._roots[split]
            listing = list_classes(root, SUFFIXES)
            check_has_classes(root, listing)
            if split != self._defining_split:
                check_known(root, listing.images, self.classes())
            self._listings[split] = listing
        return self._listings[split]
