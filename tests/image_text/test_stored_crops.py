"""A crop from a stored file has the pixels that Pillow gives when it decodes the whole file."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from batchmill.errors import BadRow
from batchmill.kind.images import decode_image, stored_crop
from batchmill.kind.jpeg_rows import shortened
from tests.image_text import data
from tests.image_text.data import opened, saved
from tests.support import epoch

SIZES = [(37, 67), (32, 48), (1, 35), (35, 1), (3, 18)]
SCAN, FRAME, END = b"\xff\xda", b"\xff\xc0", b"\xff\xd9"


def noise(size=SIZES[0]):
    """Any two rows differ in colour, so that blending with a wrong one shows."""
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))


def subsampled(name):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}")]
    return lambda image: cv2.imencode(".jpg", np.asarray(image), options)[1].tobytes()


def with_thumbnail(image):
    """A whole small JPEG in a segment before the photo's own frame."""
    small, content = saved(noise((8, 8))), saved(image)
    return content[:2] + b"\xff\xe5" + (len(small) + 2).to_bytes(2) + small + content[2:]


def a_scan_for_each_channel(image):
    """Pillow writes no such baseline file, so it is joined from three grey ones."""
    greys = [saved(plane) for plane in image.convert("YCbCr").split()]
    frame, scan = greys[0].index(FRAME), greys[0].index(SCAN)
    channels = b"".join(bytes([number, 0x11, 0]) for number in (1, 2, 3))
    header = greys[0][:frame] + FRAME + b"\0\x11" + greys[0][frame + 4 : frame + 9] + b"\3" + channels
    scans = [SCAN + b"\0\x08\1" + bytes([number]) + grey[scan + 6 : -2] for number, grey in enumerate(greys, 1)]
    return header + greys[0][frame + 13 : scan] + b"".join(scans) + END


STOPPING_EARLY = {
    **{name: subsampled(name) for name in ("444", "422", "420", "440", "411")},
    "grey": lambda image: saved(image.convert("L")),
    "CMYK": lambda image: saved(image.convert("CMYK")),
    "subsampled CMYK": lambda image: saved(image.convert("CMYK"), subsampling=2),
    "RGB": lambda image: saved(image, keep_rgb=True),
    "own tables": lambda image: saved(image, optimize=True, comment="a comment", icc_profile=bytes(70_000)),
    "thumbnail": with_thumbnail,
    "two pictures": lambda image: saved(image, "MPO", save_all=True, append_images=[noise((9, 9))]),
    "bytes after the end": lambda image: saved(image) + FRAME + bytes(20),
}
DECODED_WHOLE = {
    "progressive": lambda image: saved(image, progressive=True),
    "restart markers": lambda image: saved(image, restart_marker_blocks=2),
    "a scan for each channel": a_scan_for_each_channel,
    "fill bytes": lambda image: saved(image).replace(FRAME, b"\xff\xff" + FRAME, 1),
    "PNG": lambda image: saved(image, "PNG"),
}
WRITERS = STOPPING_EARLY | DECODED_WHOLE


def assert_crops_are(expected, content, exif=False, step=1):
    height, width, _ = expected.shape
    for bottom in range(1, height + 1, step):
        top, left = bottom // 3, bottom % width
        crop = stored_crop(np.frombuffer(content, np.uint8), exif, top, left, bottom - top, width - left)
        assert np.array_equal(crop, expected[top:bottom, left:]), bottom


@pytest.mark.parametrize("form", WRITERS)
def test_a_crop_may_end_at_any_row(form):
    for size in SIZES:
        content = WRITERS[form](noise(size))
        assert_crops_are(np.asarray(opened(content)), content)


@pytest.mark.parametrize("form", WRITERS)
def test_only_plain_baseline_files_stop_early(form):
    content = WRITERS[form](noise())
    short = shortened(memoryview(content), 10)
    if form in STOPPING_EARLY:
        assert Image.open(io.BytesIO(short)).size == (37, 12)
    else:
        assert short == content


@pytest.mark.parametrize("orientation", range(10))
def test_a_box_counts_the_rows_of_the_upright_photo(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    content = saved(noise(), exif=tags)
    assert_crops_are(np.asarray(ImageOps.exif_transpose(opened(content))), content, exif=True)
    assert_crops_are(np.asarray(opened(content)), content, exif=False)


@pytest.mark.parametrize("form", ["420", "444", "restart markers", "progressive"])
def test_damage_that_a_build_accepts_gives_the_same_crops(form):
    rng = np.random.default_rng(0)
    sound = WRITERS[form](noise())
    accepted = 0
    for _ in range(150):
        place = rng.integers(sound.index(SCAN), len(sound) - 2)
        damage = [rng.bytes(2), b"\xff" + rng.bytes(1), END, b"\xff\xd3", b""][rng.integers(5)]
        content = sound[:place] + damage + sound[place + 2 :]
        try:
            image = decode_image(content, exif=False, allow_truncated=False, as_viewed=False).image
        except BadRow:
            continue
        accepted += 1
        assert_crops_are(np.asarray(image), content, step=11)
    assert accepted > 50


def test_both_stores_give_the_same_augmented_batches(tmp_path):
    photos = [write(noise()) for write in WRITERS.values()]
    photos += [saved(noise())[:-300], saved(noise(), progressive=True)[:-300]]
    pixels, jpeg = (data.of_photos(tmp_path, photos, image_store=s, allow_truncated=True) for s in ("pixels", "jpeg"))
    for seed in range(3):
        options = {"augment": {"crop_scale": [0.08, 1]}, "seed": seed}
        assert epoch(pixels, **options) == epoch(jpeg, **options)
