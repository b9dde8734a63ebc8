"""Notes on class folders that build as they are, but are likely a mistake."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from batchmill.errors import LISTED, counted, quoted
from batchmill.kinds.image_text.class_folders import Listing
from batchmill.tabular.cells import listed, name_key

# The name of a split as a whole word, as in `train2017`, `seg_test` or `Validation Set`.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|trainval|val(id(ation|ate)?)?|dev|test(ing)?|eval(uation)?|holdout)(set|data)?(?![a-z])"
)


_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0*)?")


MANY_CLASSES_PER_IMAGE = 0.8


FEWEST_NOTED_CLASSES = 5  # fewer are a toy set, which may well have one image in each class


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


def layout_notes(root: Path, listing: Listing) -> Iterator[str]:
    filled = {name: images for name, images in listing.images.items() if images}
    if sign := _sign_of_wrong_level(filled):
        yield f"{root}: {sign}. `images` should name the folder that holds a folder for each class"
    image_count = sum(map(len, filled.values()))
    if len(filled) >= max(FEWEST_NOTED_CLASSES, MANY_CLASSES_PER_IMAGE * image_count):
        yield f"{root} has nearly as many classes as images: {len(filled):,} classes for {image_count:,} images"
    if empty := [name for name in listing.images if name not in filled]:
        yield f"{root} has {counted(len(empty), 'folder')} without an image, each still a class: {_few(empty)}"


def _sign_of_wrong_level(images: Mapping[str, Sequence[str]]) -> str | None:
    """Why the real classes seem to lie further down than the recipe says."""
    if len(images) == 1:
        (paths,) = images.values()
        wrapper = posixpath.commonpath(list(map(posixpath.dirname, paths)))
        inner = _subfolders(wrapper, paths)
        return f"the folders {_few(inner)} in {quoted(wrapper)} count as one class" if inner else None

    subfolders = {name: _subfolders(name, paths) for name, paths in images.items()}
    split_words = {name: match[1] for name in images if (match := _SPLIT_WORD.search(name.lower()))}
    # A train is also a vehicle, and a `bullet train` another, so one word alone says nothing.
    has_several_words = len(set(split_words.values())) > 1
    if has_several_words and (_are_most(split_words, images) or any(subfolders[name] for name in split_words)):
        return f"the folders {_few(split_words)} look like splits, and count as classes"

    nested = [inner for inner in subfolders.values() if inner]
    if len(nested) > 1 and _are_most(nested, images):
        shared = set.intersection(*nested)
        if len(shared) > 1:
            return f"the classes are {_few(images)}, and not the folders {_few(shared)} that they have in common"
    return None


def _subfolders(folder: str, paths: Sequence[str]) -> set[str]:
    """The folders directly in this one that hold one of its images, at any depth."""
    relative_paths = (path[len(folder) + 1 :] for path in paths)
    return {path.partition("/")[0] for path in relative_paths if "/" in path}


def name_notes(classes: Sequence[str]) -> Iterator[str]:
    numbers = {name: int(name.partition(".")[0]) for name in classes if _WHOLE_NUMBER.fullmatch(name)}
    renumbered = [(name, label) for label, name in enumerate(classes) if name in numbers and numbers[name] != label]
    if renumbered and _are_most(numbers, classes):
        name, label = renumbered[0]
        yield (
            "the classes are whole numbers, and are renumbered from 0 in the order of their names: "
            f"{quoted(name)} has the id {label}. `cache.decode` gives the names back"
        )
    first_spellings: dict[int | str, str] = {}
    for name in classes:
        meaning = numbers.get(name, name_key(name))
        first = first_spellings.setdefault(meaning, name)
        if first != name and len(name) > 1:  # a set of letters has both `A` and `a`
            yield f"{quoted(first)} and {quoted(name)} are two classes, though only their spelling differs"
            return


def _are_most(some: Collection[object], classes: Collection[str]) -> bool:
    return 2 * len(some) > len(classes)


def _few(names: Collection[str]) -> str:
    return listed(sorted(names), LISTED)
