"""What builds as it is, but is likely a mistake: the layout of class folders, and the labels of a split."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import LISTED, counted, quoted
from batchmill.kinds.image_text.classes import Listing
from batchmill.kinds.image_text.recipe import TRAIN
from batchmill.kinds.image_text.samples import NO_LABEL
from batchmill.tabular.cells import listed, name_key

# A whole word of a name, as in `train2017`, `seg_test` or `Validation Set`.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|trainval|val(id(ation|ate)?)?|dev|test(ing)?|eval(uation)?|holdout)(set|data)?(?![a-z])"
)
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0*)?")
FEWEST_LONE_CLASSES = 5  # fewer are a toy set
LONE_SHARE = 0.8  # of classes to images


def skip_notes(split: str, root: Path, listing: Listing) -> Iterator[str]:
    if skipped := listing.skipped:
        yield (
            f"split `{split}` skips {counted(len(skipped), 'name')} that are hidden or no image of a class, "
            f"such as {root / skipped[0]}"
        )
    if leftovers := listing.leftovers:
        yield (
            f"split `{split}` skips {counted(len(leftovers), 'folder')} that an archiver, a file server or "
            f"another tool left, such as {root / leftovers[0]}"
        )


def folder_notes(root: Path, listing: Listing) -> Iterator[str]:
    """On the folder that gives the classes."""
    filled = {name: images for name, images in listing.images.items() if images}
    if layout := _layout_fault(filled):
        yield f"{root}: {layout}. `images` should name the folder that holds a folder for each class"
    total = sum(map(len, filled.values()))
    if len(filled) >= max(FEWEST_LONE_CLASSES, LONE_SHARE * total):
        yield f"{root} has nearly as many classes as images: {len(filled):,} classes for {total:,} images"
    if empty := [name for name in listing.images if name not in filled]:
        yield f"{root} has {counted(len(empty), 'folder')} without an image, each still a class: {_few(empty)}"
    yield from _name_notes(list(listing.images))


def _layout_fault(images: Mapping[str, Sequence[str]]) -> str | None:
    if len(images) == 1:
        (names,) = images.values()
        wrapper = posixpath.commonpath(list(map(posixpath.dirname, names)))
        inner = _folders_in(wrapper, names)
        return f"the folders {_few(inner)} in {quoted(wrapper)} count as one class" if inner else None
    inner_of = {name: _folders_in(name, own) for name, own in images.items()}
    splits = [name for name in images if _SPLIT_WORD.search(name.lower())]
    # A train is also a vehicle, and a `bullet train` another, so one word alone says nothing.
    words = {match[1] for name in splits if (match := _SPLIT_WORD.search(name.lower()))}
    if len(words) > 1 and (2 * len(splits) > len(images) or any(inner_of[name] for name in splits)):
        return f"the folders {_few(splits)} look like splits, and count as classes"
    nested = [inner for inner in inner_of.values() if inner]
    if len(nested) > 1 and 2 * len(nested) > len(images) and len(shared := set.intersection(*nested)) > 1:
        return f"the classes are {_few(images)}, and not the folders {_few(shared)} that they have in common"
    return None


def _folders_in(folder: str, names: Sequence[str]) -> set[str]:
    """Those directly in it that hold one of these images, at any depth."""
    paths = (name[len(folder) + 1 :] for name in names)
    return {path.partition("/")[0] for path in paths if "/" in path}


def _name_notes(classes: Sequence[str]) -> Iterator[str]:
    values = {name: int(name.partition(".")[0]) for name in classes if _NUMBER.fullmatch(name)}
    moved = [(name, label) for label, name in enumerate(classes) if values.get(name, label) != label]
    if moved and 2 * len(values) > len(classes):
        name, label = moved[0]
        yield (
            "the classes are whole numbers, and are renumbered from 0 in the order of their names: "
            f"{quoted(name)} has the id {label}. `cache.decode` gives the names back"
        )
    first_of: dict[int | str, str] = {}
    for name in classes:
        first = first_of.setdefault(values.get(name, name_key(name)), name)
        if first != name and len(name) > 1:  # a set of letters has both `A` and `a`
            yield f"{quoted(first)} and {quoted(name)} are two classes, though only their spelling differs"
            return


def label_notes(split: str, labels: Array, names: Sequence[str], noun: str) -> Iterator[str]:
    """From the label ids of the samples that a split keeps. `noun` is the task's word for a label."""
    if unlabelled := int((labels == NO_LABEL).sum()):
        yield f"split `{split}`: no label, so the label {NO_LABEL}, for {counted(unlabelled, 'sample')}"
    counts = np.bincount(labels[labels != NO_LABEL].astype(np.int64), minlength=len(names))
    used = np.flatnonzero(counts)
    if len(used) == 1 and (split == TRAIN or counts.sum() > 1):
        yield f"split `{split}` has only one {noun}, {quoted(names[used[0]])}"
    if split == TRAIN and (lacking := [names[label] for label in np.flatnonzero(counts == 0).tolist()]):
        yield f"`train` lacks samples for {len(lacking):,} of the {len(names):,} labels: {_few(lacking)}"


def _few(names: Collection[str]) -> str:
    return listed(sorted(names), LISTED)
