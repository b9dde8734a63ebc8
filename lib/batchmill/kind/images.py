"""Decoding one image with Pillow."""

import errno
import functools
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow
from batchmill.kind.jpeg_rows import shortened
from batchmill.sources.file_checks import LFS_POINTER
from batchmill.storage.forks import thread_lock

MAX_PIXELS = 89_000_000  # just under where Pillow starts to warn
MAX_ERROR_LENGTH = 100
JPEG_FORMATS = ("JPEG", "MPO")
OPAQUE = 255
WHITE, WHITE_16 = 255, 65_535

_RUN_A_PROGRAM = ("EPS", "IPTC")  # EPS runs Ghostscript, and Pillow opens what an IPTC file holds in any format
_NO_STILLS = ("BUFR", "FLI", "GRIB", "HDF5", "MPEG", "WMF")  # films, and formats that Pillow names but cannot decode
_MORE_JPEG_SUFFIXES = (".mpo", ".jif", ".jfi", ".pjpeg")
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow scales the pixels of these PNG depths to 8 bits, but not the colour that the file names as transparent.
_TRANSPARENT_COLOUR_SCALES = {"L;2": 85, "L;4": 17, "RGB;16B": 1 / 256}


class Truncated(BadRow):
    """The file ends early."""


class Decoded(NamedTuple):
    image: Image.Image  # RGB
    is_jpeg: bool
    is_cut: bool  # the file ends early
    is_deep: bool  # over 8 bits a value, which were clipped, or scaled by a guess at what is white
    is_transparent: bool  # and the colours under those pixels show


def read_header(file: Path | io.BytesIO) -> Sequence[int]:
    """The height, the width and whether it is a JPEG. They are zeros for a file that decoding will refuse."""
    try:
        with Image.open(file, formats=_formats()) as image:
            if image.height * image.width <= MAX_PIXELS:
                return image.height, image.width, image.format in JPEG_FORMATS
    except Exception as error:  # a damaged file raises almost anything
        if getattr(error, "errno", None) == errno.EIO:  # the disk's fault, which must not be remembered as the file's
            raise
    return 0, 0, False


def decode_image(content: bytes, exif: bool, allow_truncated: bool, as_viewed: bool) -> Decoded:
    """Raises `BadRow`. `as_viewed` scales deep grey and lays transparency on white, as a viewer does.

    The first try is always strict, since only its failure shows that a file is cut short.
    """
    try:
        return _decode(content, exif, as_viewed, as_truncated=False)
    except BadRow as error:
        if allow_truncated and "truncated" in str(error).lower():
            return _decode(content, exif, as_viewed, as_truncated=True)
        raise


def stored_image(data: Array, exif: bool) -> Image.Image:
    """From bytes that a build has checked."""
    return _rgb(_open_stored(data.data), exif)


def stored_crop(data: Array, exif: bool, top: int, left: int, height: int, width: int) -> Array:
    """[height, width, 3] uint8: that box of `stored_image`. The rows below it are left out where the file allows."""
    image = _open_stored(shortened(data.data, top + height))
    if exif and _upright_turn(image) is not None:  # the box counts other rows than the file does
        image = _open_stored(data.data)
    return np.asarray(_rgb(image, exif).crop((left, top, left + width, top + height)))


@functools.cache
def still_suffixes() -> Sequence[str]:
    """Of every still format that can be decoded."""
    stills = set(_formats()).difference(_NO_STILLS)
    suffixes = [suffix for suffix, name in Image.registered_extensions().items() if name in stills]
    return (*suffixes, *_MORE_JPEG_SUFFIXES)


@functools.cache
def _formats() -> list[str]:
    Image.preinit()  # puts the common ones first
    Image.init()
    return [name for name in Image.ID if name not in _RUN_A_PROGRAM]


def _open_stored(content: bytes | memoryview) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=("JPEG", "PNG"))


def _decode(content: bytes, exif: bool, as_viewed: bool, as_truncated: bool) -> Decoded:
    try:
        with _loading_truncated(as_truncated), Image.open(io.BytesIO(content), formats=_formats()) as image:
            if image.height * image.width > MAX_PIXELS:
                raise Image.DecompressionBombError
            alpha = _alpha(image)
            is_jpeg = image.format in JPEG_FORMATS
            is_deep = image.mode.startswith(("I", "F"))  # Pillow's modes of wide integers and of floats
            if as_viewed and (is_deep or alpha is not None):
                is_guessed = is_deep and _stated_white(image) is None
                return Decoded(_as_viewed(image, alpha, is_deep, exif), False, as_truncated, is_guessed, False)
            return Decoded(_rgb(image, exif), is_jpeg, as_truncated, is_deep, alpha is not None)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadRow(f"has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BadRow(_why_unidentified(content)) from None
    except (BadRow, MemoryError):  # the second is the machine's fault, not the file's
        raise
    except Exception as error:
        if "truncated" in str(error).lower() and not as_truncated:
            raise Truncated("is truncated; `allow_truncated` would take it as far as it goes") from None
        one_line = " ".join(str(error).split())
        raise BadRow(f"cannot be decoded ({one_line[:MAX_ERROR_LENGTH]})") from None


def _why_unidentified(content: bytes) -> str:
    if not content:
        return "is empty"
    if content.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not the image"
    return "is no image that Pillow knows"


@contextmanager
def _loading_truncated(allowed: bool) -> Iterator[None]:
    """Pillow has only a global for this, which the calling program may have set too."""
    with thread_lock("truncated images"):
        before = ImageFile.LOAD_TRUNCATED_IMAGES
        ImageFile.LOAD_TRUNCATED_IMAGES = allowed
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before


def _alpha(image: ImageFile.ImageFile) -> Array | None:
    """Each pixel's opacity. None if all are opaque: many files have alpha or a transparent colour, and never use it."""
    scale: float = 1
    if image.format == "PNG" and image.tile:  # the tile tells the depth, and is gone once the image is loaded
        scale = _TRANSPARENT_COLOUR_SCALES.get(str(image.tile[0][3]), 1)
    image.load()
    if not image.has_transparency_data:
        return None
    if image.mode in ("L", "I;16", "RGB"):
        colour = (np.ravel(image.info["transparency"]) * scale).astype(np.uint16)
        is_clear = (np.atleast_3d(np.asarray(image)) == colour).all(2)
        alpha = np.where(is_clear, np.uint8(0), np.uint8(OPAQUE))
    else:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return alpha if alpha.min() < OPAQUE else None


def _as_viewed(image: Image.Image, alpha: Array | None, is_deep: bool, exif: bool) -> Image.Image:
    turn = _upright_turn(image) if exif else None
    viewed = _rgb(_in_8_bits(image) if is_deep else image, exif=False)
    if alpha is not None:
        viewed = Image.composite(viewed, Image.new("RGB", viewed.size, "white"), Image.fromarray(alpha))
    return viewed if turn is None else viewed.transpose(turn)


def _in_8_bits(grey: Image.Image) -> Image.Image:
    values = np.asarray(grey)
    white = _stated_white(grey) or _guessed_white(values)
    levels = (values.astype(np.float32) * (WHITE / white)).round().astype(np.uint8)
    is_negative = _tiff_tags(grey).get(ExifTags.Base.PhotometricInterpretation) == 0  # Pillow heeds it up to 8 bits
    return Image.fromarray(WHITE - levels if is_negative else levels)


def _stated_white(grey: Image.Image) -> int | None:
    """None for floats and for signed or 32-bit integers, whose type does not tell."""
    if grey.mode.startswith("I;16"):
        (bits,) = _tiff_tags(grey).get(ExifTags.Base.BitsPerSample, (16,))  # Pillow does not widen a TIFF's 12 bits
        return (1 << int(bits)) - 1
    return WHITE_16 if (grey.format, grey.mode) == ("PPM", "I") else None


def _guessed_white(values: Array) -> int:
    usual = (1, WHITE, WHITE_16) if values.dtype.kind == "f" else (WHITE, WHITE_16)
    least, most = values.min(), values.max()
    if not 0 <= least <= most <= WHITE_16:
        raise BadRow(f"has values from {least} to {most}, so black and white are not known; save it with 8 or 16 bits")
    return min(white for white in usual if white >= most)


def _tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else {}


def _rgb(image: Image.Image, exif: bool) -> Image.Image:
    image.load()
    turn = _upright_turn(image) if exif else None
    image.info.pop("transparency", None)  # alpha is dropped anyway, and Pillow would warn of it
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` will not do: it rewrites all tags, and fails on any that a camera has mistyped."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show such a photo as it is stored
        return None
