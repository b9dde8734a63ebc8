"""A folder with a folder of images for each class, as ImageNet has: its samples, and notes on a doubtful layout."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import LISTED, InputError, bullets, counted, quoted
from batchmill.kinds.image_text.indexing import SampleFacts, Samples
from batchmill.kinds.image_text.task_rules import TRAIN
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.folder_entries import Entries, entries, is_leftover
from batchmill.sources.scanners import look_at_each
from batchmill.tabular.cells import listed, name_key

FOLDERS_AT_ONCE = 4  # are listed by one thread
SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
# The name of a split as a whole word, as in `train2017`, `seg_test` or `Validation Set`.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|trainval|val(id(ation|ate)?)?|dev|test(ing)?|eval(uation)?|holdout)(set|data)?(?![a-z])"
)
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0*)?")
MANY_CLASSES_PER_IMAGE = 0.8
FEWEST_NOTED_CLASSES = 5  # fewer are a toy set, which may well have one image in each class


@shard("batchmill.kinds.image_text.classes.save_classes")
def save_classes(out: Output, *, classes: Sequence[str]) -> None:
    out.file(VOCAB_FILE, orjson.dumps({"class": classes}))


@shard("batchmill.kinds.image_text.classes.index_classes")
def index_classes(out: Output, *, split: str, images: Sequence[Sequence[str]]) -> SampleFacts:
    """`images` has a list of paths for each class."""
    samples = Samples()
    labelled = ((path, label) for label, paths in enumerate(images) for path in paths)
    for number, (path, label) in enumerate(labelled, 1):
        samples.add(number=number, image=path, label=label)
    samples.write(out, split)
    return SampleFacts()


@dataclass(frozen=True)
class Listing:
    """What lies in one split's folder. All paths start at that folder."""

    suffixes: tuple[str, ...]  # of the files that count as images
    images: dict[str, list[str]] = field(default_factory=dict)  # by class
    loose: list[str] = field(default_factory=list)  # images beside the class folders, which are in `skipped` too
    skipped: list[str] = field(default_factory=list)  # hidden names, and files that are no image of a class
    leftovers: list[str] = field(default_factory=list)  # folders that tools left, which are never opened

    def is_image(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes) and not name.startswith(".")


class _Folder(NamedTuple):
    path: str
    images: list[str]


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


def check_has_classes(root: Path, listing: Listing) -> None:
    if listing.loose and not listing.images:
        raise InputError(f"{root} has images but no class folders. Move each image into a folder named for its class.")


def check_known(root: Path, folders: Collection[str], classes: Sequence[str], advice: str = "") -> None:
    if unknown := sorted(set(folders) - set(classes)):
        raise InputError(f"{root} has classes that `train` lacks:{bullets([f'`{name}`' for name in unknown])}{advice}")


def list_classes(root: Path, suffixes: Sequence[str]) -> Listing:
    listing = Listing(tuple(suffixes))
    folders, files = entries(root)
    classes = _wanted_folders("", folders, listing)
    listing.loose.extend(filter(listing.is_image, files))
    listing.skipped.extend(files)
    listed = look_at_each(entries, [root / name for name in classes], at_once=FOLDERS_AT_ONCE)
    for name, own in zip(classes, listed, strict=True):
        walked = sorted(_walk(root, name, [root.resolve()], listing, own))
        listing.images[name] = [f"{folder.path}/{image}" for folder in walked for image in folder.images]
    return listing


def _walk(root: Path, folder: str, ancestors: list[Path], listing: Listing, own: Entries) -> Iterator[_Folder]:
    """This folder and all below it. Links are followed, so `ancestors` are the real paths of the folders above."""
    real_path = (root / folder).resolve()
    if real_path in ancestors:
        raise InputError(f"{root / folder} is a link to a folder that holds it. Remove the link.")
    folders, files = own
    listing.skipped.extend(f"{folder}/{name}" for name in files if not listing.is_image(name))
    yield _Folder(folder, list(filter(listing.is_image, files)))
    for name in _wanted_folders(f"{folder}/", folders, listing):
        yield from _walk(root, f"{folder}/{name}", [*ancestors, real_path], listing, entries(root / folder / name))


def _wanted_folders(prefix: str, names: Sequence[str], listing: Listing) -> list[str]:
    """Those that a person made. The others are entered in the listing."""
    wanted = []
    for name in names:
        if name.startswith("."):
            listing.skipped.append(prefix + name)
        elif is_leftover(name):
            listing.leftovers.append(prefix + name)
        else:
            wanted.append(name)
    return wanted


# Notes on what builds as it is, but is likely a mistake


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
