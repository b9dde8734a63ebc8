"""A folder with a folder of images for each class, as ImageNet has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import InputError, bullets
from batchmill.kinds.image_text.samples import Samples
from batchmill.pipeline.stage import Facts
from batchmill.pipeline.store import Output
from batchmill.sources.folders import entries

SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


@dataclass(frozen=True)
class Listing:
    images: dict[str, list[str]]  # by class, with names from the root
    skipped: list[str]


def list_classes(root: Path, known: Sequence[str] | None) -> Listing:
    """`known` are the classes of `train`."""
    folders, files = entries(root)
    classes = [name for name in folders if not name.startswith(".")]
    if not classes and any(map(_is_image, files)):
        raise InputError(f"{root} has images but no class folders. Move each image into a folder named for its class.")
    if known is not None and (unknown := sorted(set(classes) - set(known))):
        raise InputError(f"{root} has classes that `train` lacks:{bullets([f'`{name}`' for name in unknown])}")
    listing = Listing({}, [name for name in folders if name.startswith(".")] + files)
    for name in classes:
        walked = sorted(_walk(root, name, [root.resolve()], listing.skipped))
        listing.images[name] = [f"{folder}/{file}" for folder, own in walked for file in own]
    return listing


def _walk(root: Path, folder: str, above: list[Path], skipped: list[str]) -> Iterator[tuple[str, list[str]]]:
    if (real := (root / folder).resolve()) in above:
        raise InputError(f"{root / folder} is a link to a folder that holds it. Remove the link.")
    folders, files = entries(root / folder)
    skipped += [f"{folder}/{name}" for name in files if not _is_image(name)]
    yield folder, list(filter(_is_image, files))
    for name in folders:
        if name.startswith("."):
            skipped.append(f"{folder}/{name}")
        else:
            yield from _walk(root, f"{folder}/{name}", [*above, real], skipped)


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def index_classes(out: Output, *, split: str, images: Sequence[Sequence[str]]) -> Facts:
    """`images` has the names in each class."""
    samples = Samples()
    labelled = ((name, label) for label, names in enumerate(images) for name in names)
    for number, (name, label) in enumerate(labelled, 1):
        samples.add(0, number, "", image=name, label=label)
    samples.write(out, split)
    return {}


def save_classes(out: Output, *, classes: Sequence[str]) -> Facts:
    out.file(VOCAB_FILE, orjson.dumps({"class": classes}))
    return {}
