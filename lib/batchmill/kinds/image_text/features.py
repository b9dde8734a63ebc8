"""The features step: image files to a part with each one's evaluation view, and what augmentation crops from."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import BadRow
from batchmill.kinds.image_text import pictures
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile

MAX_FILE_BYTES = 1 << 30
NOTHING = np.empty(0, np.uint8)


@dataclass(frozen=True)
class DecodeSettings:
    side: int
    short_side: int | None
    exif: bool
    max_side: int | None
    allow_truncated: bool


@dataclass(frozen=True)
class Photo:
    file: InputFile
    as_pixels: bool  # else as a JPEG or PNG file
    has_view: bool
    expected_bytes: int


def photo_of(
    file: InputFile, header: Sequence[int], as_pixels: bool, has_view: bool, treatment: DecodeSettings
) -> Photo:
    height, width, is_jpeg = header
    size = pictures.shrunk_size(height, width, treatment.max_side)
    stored = file.size if is_jpeg and not as_pixels and size == (height, width) else 3 * size[0] * size[1]
    return Photo(file, as_pixels, has_view, stored + has_view * 3 * treatment.side**2)


@shard("batchmill.kinds.image_text.features.image_shard")
def image_shard(out: Output, *, photos: Sequence[Photo], treatment: DecodeSettings) -> Facts:
    """A bad image keeps its place, empty."""
    rows: list[tuple[Array, Array, tuple[int, int]]] = []
    facts: Facts = {"faults": [], "cut": [], "deep": [], "transparent": []}
    for index, photo in enumerate(photos):
        try:
            if photo.file.size > MAX_FILE_BYTES:
                raise BadRow(f"is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
            decoded = pictures.checked(data := photo.file.read(), treatment.exif, treatment.allow_truncated)
            rows.append(_row(photo, data, decoded, treatment))
            findings = {"cut": decoded.is_cut, "deep": decoded.is_deep, "transparent": decoded.is_transparent}
            for finding, holds in findings.items():
                if holds:
                    facts[finding].append(index)
        except BadRow as error:
            rows.append((NOTHING, NOTHING, (0, 0)))
            facts["faults"].append((index, str(error)))
    views, stored, sizes = zip(*rows, strict=True)
    columns = {"view": Ragged.from_rows(views, np.uint8), "data": Ragged.from_rows(stored, np.uint8)}
    out.part("images", columns | {"size": np.array(sizes), "is_pixels": np.array([one.as_pixels for one in photos])})
    return facts


def _row(
    photo: Photo, data: bytes, decoded: pictures.Decoded, treatment: DecodeSettings
) -> tuple[Array, Array, tuple[int, int]]:
    image, is_as_filed = decoded.image, decoded.is_jpeg and not decoded.is_cut
    if (size := pictures.shrunk_size(image.height, image.width, treatment.max_side)) != (image.height, image.width):
        image, is_as_filed = image.resize(size[::-1], Image.Resampling.BICUBIC), False
    if treatment.short_side:
        pictures.resized_size(image, treatment.short_side)  # refuses now what a loader could not resize
    view = pictures.evaluation_view(image, treatment.side, treatment.short_side) if photo.has_view else NOTHING
    if photo.as_pixels:
        data = image.tobytes()
    elif not is_as_filed:
        image.info.clear()  # an orientation in it would be applied again
        image.save(png := io.BytesIO(), "PNG", compress_level=1)
        data = png.getvalue()
    return view.ravel(), np.frombuffer(data, np.uint8), size
