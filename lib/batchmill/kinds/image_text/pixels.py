"""Resizing one image with Pillow. A build does it, and so does collation for an image stored as a file."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow
from batchmill.kind.images import MAX_PIXELS


@dataclass(frozen=True)
class View:
    """How an image is served without augmentation: it is resized, and a square in its centre is kept."""

    side: int
    resized: int  # the short side, or both sides if the image is squeezed
    keeps_ratio: bool
    resample: int = int(Image.Resampling.BICUBIC)
    rounds_down: bool = False  # the crop's corner, as Transformers does; torchvision rounds to the nearest


class Size(NamedTuple):
    """In Pillow's order."""

    width: int
    height: int


def evaluation_view(image: Image.Image, view: View) -> Array:
    """[3, side, side] uint8."""
    image = image.resize(resized_size(image, view), view.resample)
    whole = math.floor if view.rounds_down else round
    left = whole((image.width - view.side) / 2)
    top = whole((image.height - view.side) / 2)
    image = image.crop((left, top, left + view.side, top + view.side))
    return np.stack([np.asarray(plane) for plane in image.split()])


def resized_size(image: Image.Image, view: View) -> Size:
    if not view.keeps_ratio:
        return Size(view.resized, view.resized)
    width = view.resized * image.width // min(image.size)
    height = view.resized * image.height // min(image.size)
    if width * height > MAX_PIXELS:
        raise BadRow(f"is too narrow: resized to {width:,} by {height:,}, it passes the limit of {MAX_PIXELS:,} pixels")
    return Size(width, height)
