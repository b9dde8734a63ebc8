"""A folder with a folder of images for each class, as ImageNet has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import InputError, bullets
from batchmill.kinds.image_text.samples import Samples
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.folders import entries

SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
# By name, since a class may start with any of these marks. Several hold thumbnails or deleted photos.
_LEFTOVER = re.compile(
    "|".join(
        [
            r"__MACOSX( \(?[0-9]+\)?)?|@?PaxHeaders?(\.\w+)?",  # zip and tar
            r"@eaDir|@tmp|@sharebin|@SynoResource|#recycle|#snapshot",  # Synology
            r"@Recycle|@Recently-Snapshot|@Transcode|@__\w+",  # QNAP
            r"~snapshot|Network Trash Folder|Temporary Items|TheVolumeSettingsFolder",  # other file servers
            r"\$RECYCLE\.BIN|(?-i:RECYCLER)|System Volume Information|FOUND\.[0-9]{3}|lost\+found",  # file systems
            r"__pycache__|_?ipynb_checkpoints|_gsdata_|_vti_cnf",  # notebooks and copying tools
        ]
    ),
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Listing:
    images: dict[str, list[str]]  # by class, with names from the root
    skipped: list[str]
    leftovers: list[str]  # folders, which are never opened


def list_classes(root: Path, known: Sequence[str] | None) -> Listing:
    """`known` are the classes of `train`."""
    listing = Listing({}, [], [])
    folders, files = entries(root)
    classes = _own_folders("", folders, listing)
    if not classes and any(map(_is_image, files)):
        raise InputError(f"{root} has images but no class folders. Move each image into a folder named for its class.")
    if known is not None and (unknown := sorted(set(classes) - set(known))):
        raise InputError(f"{root} has classes that `train` lacks:{bullets([f'`{name}`' for name in unknown])}")
    listing.skipped.extend(files)
    for name in classes:
        walked = sorted(_walk(root, name, [root.resolve()], listing))
        listing.images[name] = [f"{folder}/{file}" for folder, own in walked for file in own]
    return listing


def _walk(root: Path, folder: str, above: list[Path], listing: Listing) -> Iterator[tuple[str, list[str]]]:
    if (real := (root / folder).resolve()) in above:
        raise InputError(f"{root / folder} is a link to a folder that holds it. Remove the link.")
    folders, files = entries(root / folder)
    listing.skipped.extend(f"{folder}/{name}" for name in files if not _is_image(name))
    yield folder, list(filter(_is_image, files))
    for name in _own_folders(f"{folder}/", folders, listing):
        yield from _walk(root, f"{folder}/{name}", [*above, real], listing)


def _own_folders(prefix: str, names: Sequence[str], listing: Listing) -> list[str]:
    """Those that a person made. The listing is told of the others."""
    own = []
    for name in names:
        if name.startswith("."):
            listing.skipped.append(prefix + name)
        elif _LEFTOVER.fullmatch(name):
            listing.leftovers.append(prefix + name)
        else:
            own.append(name)
    return own


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


@shard("batchmill.kinds.image_text.classes.index_classes")
def index_classes(out: Output, *, split: str, images: Sequence[Sequence[str]]) -> Facts:
    """`images` has the names in each class."""
    samples = Samples()
    labelled = ((name, label) for label, names in enumerate(images) for name in names)
    for number, (name, label) in enumerate(labelled, 1):
        samples.add(0, number, "", image=name, label=label)
    samples.write(out, split)
    return {}


@shard("batchmill.kinds.image_text.classes.save_classes")
def save_classes(out: Output, *, classes: Sequence[str]) -> Facts:
    out.file(VOCAB_FILE, orjson.dumps({"class": classes}))
    return {}
