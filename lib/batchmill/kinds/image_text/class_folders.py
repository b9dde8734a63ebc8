"""Listing a folder that has a folder of images for each class."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import InputError, bullets
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.folder_entries import Entries, entries, is_leftover
from batchmill.sources.scanners import look_at_each

FOLDERS_AT_ONCE = 4  # are listed by one thread
SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


@shard("batchmill.kinds.image_text.classes.save_classes")
def save_classes(out: Output, *, classes: Sequence[str]) -> None:
    out.file(VOCAB_FILE, orjson.dumps({"class": classes}))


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
