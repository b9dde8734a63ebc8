"""The features step: image files to the rows of the image table, with exactly the pixels that Pillow gives.

A row has two forms of its image: the `view` that is served without augmentation, and the `data` that augmentation
crops from.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import BadRow
from batchmill.kind.images import Decoded, decode_image
from batchmill.kinds.image_text.pixels import View, evaluation_view, resized_size
from batchmill.pipeline.ledger import Fault
from batchmill.pipeline.stage import Shard, shard
from batchmill.pipeline.store import BlobRange, Output
from batchmill.sources.inputs import InputFile

IMAGES = "images"  # the blob of a shard
MAX_FILE_BYTES = 1 << 30
NOTHING = np.empty(0, np.uint8)


@dataclass(frozen=True)
class DecodeSettings:
    view: View
    exif: bool
    max_side: int | None
    allow_truncated: bool
    as_viewed: bool  # see `decode_image`


@dataclass(frozen=True)
class Photo:
    """An image file, and how it is to be stored."""

    file: InputFile | BlobRange
    as_pixels: bool  # else as a JPEG or PNG file
    has_view: bool
    expected_bytes: int


@dataclass(frozen=True)
class ImageFacts:
    """Rows count from the shard's first. The lists of rows are of images with that flag in `Decoded`."""

    faults: list[Fault]
    cut: list[int]
    deep: list[int]
    transparent: list[int]


class _Row(NamedTuple):
    view: Array
    data: Array
    size: tuple[int, int]  # height and width


@shard("batchmill.kinds.image_text.features.image_shard")
def image_shard(out: Output, *, photos: Sequence[Photo], treatment: DecodeSettings) -> ImageFacts:
    """A bad image keeps its row, empty, so that the rows in the catalog stay right."""
    rows: list[_Row] = []
    facts = ImageFacts(faults=[], cut=[], deep=[], transparent=[])
    for index, photo in enumerate(photos):
        try:
            if photo.file.size > MAX_FILE_BYTES:
                raise BadRow(f"is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
            content = photo.file.read()
            decoded = decode_image(content, treatment.exif, treatment.allow_truncated, treatment.as_viewed)
            rows.append(_stored_row(photo, content, decoded, treatment))
        except BadRow as error:
            rows.append(_Row(NOTHING, NOTHING, (0, 0)))
            facts.faults.append(Fault(index, str(error)))
            continue
        if decoded.is_cut:
            facts.cut.append(index)
        if decoded.is_deep:
            facts.deep.append(index)
        if decoded.is_transparent:
            facts.transparent.append(index)
    columns = {
        "view": Ragged.from_rows([row.view for row in rows], np.uint8),
        "data": Ragged.from_rows([row.data for row in rows], np.uint8),
        "size": np.array([row.size for row in rows]),
        "is_pixels": np.array([photo.as_pixels for photo in photos]),
    }
    out.part(IMAGES, columns)
    return facts


def expected_bytes(listed_shard: Shard) -> int:
    photos: Sequence[Photo] = listed_shard.keywords["photos"]
    return sum(photo.expected_bytes for photo in photos)


def _stored_row(photo: Photo, content: bytes, decoded: Decoded, settings: DecodeSettings) -> _Row:
    image = decoded.image
    height, width = shrunk_size(image.height, image.width, settings.max_side)
    is_shrunk = (width, height) != image.size
    if is_shrunk:
        image = image.resize((width, height), Image.Resampling.BICUBIC)
    resized_size(image, settings.view)  # refuses now what a loader could not resize
    view = evaluation_view(image, settings.view) if photo.has_view else NOTHING
    if photo.as_pixels:
        data = image.tobytes()
    elif decoded.is_jpeg and not decoded.is_cut and not is_shrunk:
        data = content
    else:
        data = _as_png(image)
    return _Row(view.ravel(), np.frombuffer(data, np.uint8), (height, width))


def _as_png(image: Image.Image) -> bytes:
    image.info.clear()  # an orientation in it would be applied again
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return png.getvalue()


def shrunk_size(height: int, width: int, max_side: int | None) -> tuple[int, int]:
    """The height and width under `max_side`. No image grows."""
    factor = min(1, max_side / max(height, width, 1)) if max_side else 1
    return max(round(height * factor), 1), max(round(width * factor), 1)
