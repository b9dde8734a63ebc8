"""Image files to pixels, exactly as Pillow gives them."""

import errno
import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow
from batchmill.ops.forks import thread_lock
from batchmill.sources.inputs import LFS_POINTER

MAX_PIXELS = 89_000_000  # just under where Pillow starts to warn
JPEG_FORMATS = ("JPEG", "MPO")
OPAQUE = 255

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow brings these PNG depths to 8 bits, but not the colour that tRNS names.
_KEY_SCALES = {"L;2": 85, "L;4": 17, "RGB;16B": 1 / 256}


class Decoded(NamedTuple):
    image: Image.Image
    is_jpeg: bool
    is_cut: bool
    is_deep: bool  # over 8 bits a value, which Pillow clips
    is_transparent: bool


@functools.cache
def _formats() -> list[str]:
    Image.preinit()  # puts the common ones first
    Image.init()
    return [name for name in Image.ID if name != "EPS"]  # which would run Ghostscript on the file


def header(path: Path) -> tuple[int, int, bool]:
    """Height, width and whether it is a JPEG; zeros where decoding will refuse it."""
    try:
        with Image.open(path, formats=_formats()) as image:
            if image.height * image.width <= MAX_PIXELS:
                return image.height, image.width, image.format in JPEG_FORMATS
    except Exception as error:  # a damaged file raises almost anything
        if getattr(error, "errno", None) == errno.EIO:
            raise
    return 0, 0, False


def checked(data: bytes, exif: bool, allow_truncated: bool) -> Decoded:
    try:
        return _decoded(data, exif, False)
    except BadRow as error:
        if allow_truncated and "truncated" in str(error).lower():
            return _decoded(data, exif, True)
        raise


def _decoded(data: bytes, exif: bool, cut_short: bool) -> Decoded:
    try:
        with _loading_truncated(cut_short), Image.open(io.BytesIO(data), formats=_formats()) as image:
            if image.height * image.width > MAX_PIXELS:
                raise Image.DecompressionBombError
            is_transparent = _has_transparent_pixel(image)
            is_jpeg, is_deep = image.format in JPEG_FORMATS, image.mode[0] in "IF"
            return Decoded(_rgb(image, exif), is_jpeg, cut_short, is_deep, is_transparent)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadRow(f"has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        what = "a Git LFS pointer, not the image" if data.startswith(LFS_POINTER) else "no image that Pillow knows"
        raise BadRow(f"is {what if data else 'empty'}") from None
    except MemoryError:
        raise
    except Exception as error:
        if "truncated" in str(error).lower() and not cut_short:
            raise BadRow("is truncated; `allow_truncated` would take it as far as it goes") from None
        raise BadRow(f"cannot be decoded ({' '.join(str(error).split())[:100]})") from None


@contextmanager
def _loading_truncated(allowed: bool) -> Iterator[None]:
    """Pillow has only a global for it, which the calling program may have set too."""
    with thread_lock("truncated images"):
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, allowed
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before


def _has_transparent_pixel(image: ImageFile.ImageFile) -> bool:
    """Of an image that is not yet loaded. Many files have an alpha channel, or name a colour, and never use it."""
    scale = _KEY_SCALES.get(str(image.tile[0][3]), 1) if image.format == "PNG" and image.tile else 1
    image.load()
    if not image.has_transparency_data:
        return False
    if image.mode in ("L", "I;16", "RGB"):
        key = (np.ravel(image.info["transparency"]) * scale).astype(np.uint16)
        return bool((np.atleast_3d(np.asarray(image)) == key).all(2).any())
    return bool(np.asarray(image.convert("RGBA").getchannel("A")).min() < OPAQUE)


def _rgb(image: Image.Image, exif: bool) -> Image.Image:
    image.load()
    turn = _turn(image) if exif else None
    image.info.pop("transparency", None)  # alpha is dropped anyway, and Pillow would warn of it
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Not by `exif_transpose`, which rewrites all tags, and fails on any that a camera has mistyped."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show such a photo as it is stored
        return None


def stored_image(data: Array, exif: bool) -> Image.Image:
    """From bytes that a build has checked."""
    return _rgb(Image.open(io.BytesIO(data.data), formats=("JPEG", "PNG")), exif)


def shrunk_size(height: int, width: int, max_side: int | None) -> tuple[int, int]:
    factor = min(1, max_side / max(height, width, 1)) if max_side else 1
    return max(round(height * factor), 1), max(round(width * factor), 1)


def short_side(side: int, crop_pct: float | None) -> int | None:
    return int(side / crop_pct) if crop_pct else None


def resized_size(image: Image.Image, short: int) -> tuple[int, int]:
    width, height = (short * own // min(image.size) for own in image.size)
    if width * height > MAX_PIXELS:
        raise BadRow(f"is too narrow: resized to {width:,} by {height:,}, it passes the limit of {MAX_PIXELS:,} pixels")
    return width, height


def evaluation_view(image: Image.Image, side: int, short: int | None) -> Array:
    """[3, S, S] uint8. With a short side to resize to, it is the centre; else the whole image, squeezed."""
    image = image.resize(resized_size(image, short) if short else (side, side), Image.Resampling.BICUBIC)
    if short:
        left, top = (round((own - side) / 2) for own in image.size)
        image = image.crop((left, top, left + side, top + side))
    return np.stack([np.asarray(plane) for plane in image.split()])
