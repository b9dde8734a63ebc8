"""Cropped and flipped photos, from the `pixels` store and from the `jpeg` store."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import xxhash

import batchmill
from benchmarks.generated import write_image_text
from benchmarks.loaders import batchmill_epochs, build_cache
from benchmarks.processes import call_apart
from benchmarks.results import Result, Target, ratio, require, require_same
from benchmarks.settings import Settings
from benchmarks.turns import Batch, Epochs, race_loaders

PHOTOS = 512
JPEG_PHOTOS = 128
SIDE = 224
BATCH_SIZE = 32
CROP_SCALE = (0.08, 1.0)
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
AUGMENT = {"crop_scale": list(CROP_SCALE), "flip_prob": 0.5, "randaug": False, "erase_prob": 0}
COMPARED = 32  # evaluation images that both sides must agree on
TOLERANCE = 0.5  # the mean difference, in levels of 255


class Prepared(NamedTuple):
    cache: Path
    difference: float  # of the compared image that is furthest from ImageFolder's


class Summary(NamedTuple):
    forms: frozenset[tuple[object, ...]]  # the dtypes and shapes of the images
    labels_digest: int


def image_folder(folder: Path, augment: bool) -> Any:
    """As torchvision advises for speed: its own decoder, v2 transforms, and uint8 until the last step."""
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    bicubic = v2.InterpolationMode.BICUBIC
    if augment:
        steps = [v2.RandomResizedCrop(SIDE, CROP_SCALE, interpolation=bicubic), v2.RandomHorizontalFlip()]
    else:
        steps = [v2.Resize(SIDE, bicubic), v2.CenterCrop(SIDE)]
    normalise = v2.Normalize([255 * mean for mean in MEAN], [255 * std for std in STD], inplace=True)
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32), normalise])
    return ImageFolder(folder / "train", transform, loader=partial(decode_image, mode="RGB"))


def image_folder_epochs(folder: Path) -> Epochs:
    from torch.utils.data import DataLoader

    loader = DataLoader(image_folder(folder, augment=True), BATCH_SIZE, shuffle=True)
    return lambda _: ({"image": image, "label": label} for image, label in loader)


def prepare(folder: Path, photos: int) -> Prepared:
    import torch

    write_image_text(folder, photos, SIDE)
    path = build_cache(folder)
    ours = batchmill.open(path).batch("train", list(range(COMPARED)))["image"]
    dataset = image_folder(folder, augment=False)
    theirs = torch.stack([dataset[row][0] for row in range(COMPARED)])
    levels = (ours - theirs) * 255 * torch.tensor(STD)[:, None, None]
    return Prepared(path, float(levels.abs().mean((1, 2, 3)).max()))


def summarise(batches: Iterable[Batch]) -> Summary:
    forms = set()
    labels = []
    for batch in batches:
        forms.add((str(batch["image"].dtype), *batch["image"].shape[1:]))
        labels += batch["label"].tolist()
    return Summary(frozenset(forms), hash(tuple(sorted(labels))))


def against_image_folder(settings: Settings) -> Result:
    photos = settings.sized(PHOTOS, COMPARED)
    path, difference = call_apart(prepare, settings.folder, photos)
    require(difference < TOLERANCE, f"evaluation images differ by {difference:.2f} levels")
    openers = {
        "batchmill": partial(batchmill_epochs, path, BATCH_SIZE, AUGMENT),
        "ImageFolder": partial(image_folder_epochs, settings.folder),
    }
    figures, summaries = race_loaders(openers, summarise, photos, "photos/s", settings)
    require_same("shapes or labels", summaries)
    work = (
        f"{photos:,} JPEG photos of 640 x 480, to {SIDE} pixels (bicubic), in batches of {BATCH_SIZE}. "
        f"Evaluation images differ by {difference:.2f} of a level on average; {TOLERANCE} is allowed."
    )
    return Result(work, figures, [ratio("photos: speed against ImageFolder", *figures, Target("at least", 3))])


def prepare_jpeg_store(folder: Path, photos: int) -> Path:
    write_image_text(folder, photos, SIDE, store="jpeg")
    return build_cache(folder)


def plain_pillow_epochs(path: Path) -> Epochs:
    """The same loader, but each file is decoded whole before it is cropped. The side has a process of its own."""
    from batchmill.kind.images import stored_image
    from batchmill.kinds.image_text import collation

    def plain_crop(data: np.ndarray, exif: bool, top: int, left: int, height: int, width: int) -> np.ndarray:
        return np.asarray(stored_image(data, exif).crop((left, top, left + width, top + height)))

    patch.object(collation, "stored_crop", plain_crop).start()
    return batchmill_epochs(path, BATCH_SIZE, AUGMENT)


def pixels_digest(batches: Iterable[Batch]) -> int:
    digest = xxhash.xxh3_64()
    for batch in batches:
        digest.update(batch["image"].numpy())
    return digest.intdigest()


def against_plain_pillow(settings: Settings) -> Result:
    photos = settings.sized(JPEG_PHOTOS, BATCH_SIZE)
    path = call_apart(prepare_jpeg_store, settings.folder / "jpeg", photos)
    openers = {
        "batchmill": partial(batchmill_epochs, path, BATCH_SIZE, AUGMENT),
        "plain Pillow": partial(plain_pillow_epochs, path),
    }
    figures, digests = race_loaders(openers, pixels_digest, photos, "photos/s", settings)
    require_same("pixels", digests)
    work = f"{photos:,} such photos from the `jpeg` store. Both sides give the same batches, bit for bit."
    title = "photos: the jpeg store against plain Pillow"
    return Result(work, figures, [ratio(title, *figures, Target("at least", 1.5))])


def run(settings: Settings) -> list[Result]:
    return [against_image_folder(settings), against_plain_pillow(settings)]
