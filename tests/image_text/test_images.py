"""Decoding and storing: Pillow's pixels, whatever the file and the store."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from torchvision import transforms

import batchmill
from batchmill.cache.manifest import find_manifest
from batchmill.kinds.image_text import catalog
from batchmill.sources import folders
from tests.image_text import data
from tests.image_text.data import opened, picture, saved, squeezed, turned
from tests.support import build, built_by_step, epoch

both_stores = pytest.mark.parametrize("store", ["pixels", "jpeg"])
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def odd_photos():
    (clear := picture().convert("RGBA")).putalpha(0)
    return [
        *(saved(picture().convert(mode)) for mode in ("CMYK", "L")),
        *(saved(picture(), progressive=True), turned(), turned("PNG"), saved(clear, "PNG")),
        *(saved(picture(), form) for form in ("PNG", "GIF", "WEBP", "BMP", "TIFF")),
        saved(picture().convert("P"), "PNG", transparency=bytes(range(200))),
        *(data.photo(size=size) for size in ((1, 1), (400, 3), (3, 400))),
    ]


@pytest.mark.filterwarnings("ignore:Palette images")
def test_any_file_gives_pillows_pixels_and_the_store_changes_no_batch(tmp_path):
    photos = odd_photos()
    caches = [data.of_photos(tmp_path, photos, image_store=store) for store in ("pixels", "jpeg")]
    assert (data.levels(data.tensors(caches[0])["image"]) == [squeezed(opened(photo)) for photo in photos]).all()
    for augment in (False, {"randaug": True}):
        assert epoch(caches[0], augment=augment) == epoch(caches[1], augment=augment)


@both_stores
@pytest.mark.parametrize("crop_pct", [1.0, 0.875])
def test_imagenet_takes_the_centre_as_torchvision_does(tmp_path, store, crop_pct):
    photos = [data.photo(size=size) for size in [(64, 48), (41, 40), (40, 43), (33, 91), (1, 1), (400, 3), (45, 40)]]
    files = {
        f"{split}/a/{n}.jpg": photo + split.encode() for n, photo in enumerate(photos) for split in ("train", "val")
    }
    cache = data.build(tmp_path, files, "imagenet", ["train", "val"], image_store=store, crop_pct=crop_pct)
    resize = transforms.Resize(int(data.SIDE / crop_pct), transforms.InterpolationMode.BICUBIC)
    expected = [np.asarray(transforms.CenterCrop(data.SIDE)(resize(opened(photo)))) for photo in photos]
    for split in cache.splits:
        assert (data.levels(data.tensors(cache, split)["image"], *IMAGENET) == expected).all()


@both_stores
@pytest.mark.parametrize("max_side", [None, 32])
def test_exif_max_side_mean_and_std(tmp_path, store, max_side):
    photos, colours = [turned(), turned("PNG"), data.photo(size=(20, 30))], {"mean": [0, 0.2, 1], "std": [1, 0.5, 0.25]}
    cache = data.of_photos(tmp_path, photos, exif=True, max_side=max_side, image_store=store, **colours)
    upright = [opened(photo).transpose(Image.Transpose.ROTATE_270) for photo in photos[:2]]
    expected = [image.resize((24, 32), Image.Resampling.BICUBIC) if max_side else image for image in upright]
    expected.append(opened(photos[2]))
    assert (data.levels(data.tensors(cache)["image"], **colours) == list(map(squeezed, expected))).all()
    plain = data.of_photos(tmp_path / "plain", [saved(image, "PNG") for image in expected], **colours)
    assert epoch(cache, augment=True) == epoch(plain, augment=True)


def test_every_orientation_and_a_mistyped_tag(tmp_path):
    photos = []
    for orientation in range(10):
        (exif := Image.Exif()).update({0x0112: orientation, 0x010F: "maker"})
        photos.append(saved(picture(), exif=exif))
    expected = [squeezed(ImageOps.exif_transpose(opened(photo))) for photo in photos]
    mistyped = photos[6].replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")  # the maker's name as a resolution
    assert mistyped != photos[6]
    cache = data.of_photos(tmp_path, [*photos, mistyped], exif=True)
    assert (data.levels(data.tensors(cache)["image"]) == [*expected, expected[6]]).all()


def png_that_claims(width, height):
    content, size = saved(picture(), "PNG"), b"IHDR" + struct.pack(">II", width, height) + b"\x08\x02\0\0\0"
    return content[:12] + size + struct.pack(">I", zlib.crc32(size)) + content[33:]


@pytest.mark.filterwarnings("ignore:Image size")
def test_bad_images_end_in_one_error_with_the_first_20(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as some training scripts leave it
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    bad = [data.photo()[:-150], b"<html>", b"", pointer, png_that_claims(10_000, 9_000), png_that_claims(10**6, 10**6)]
    photos = [data.photo(), *[None] * 2, *bad, *(b"page %d" % number for number in range(16))]
    with pytest.raises(batchmill.InputError) as error:
        data.of_photos(tmp_path, photos)
    head, *lines = str(error.value).replace(f"{tmp_path}/data/", "").partition("In all, ")[2].splitlines()
    assert (head, len(lines), lines[-1]) == ("24 of 25 images cannot be used:", 21, "  ... and 4 more")
    causes = ["is missing"] * 2 + ["is truncated", "is no image", "is empty", "is a Git LFS", *["has more than"] * 2]
    assert all(line.startswith(f"  images/00{n + 1}.jpg {causes[n]}") for n, line in enumerate(lines[:8]))
    assert ImageFile.LOAD_TRUNCATED_IMAGES

    cache = data.of_photos(tmp_path, [*photos, data.photo(1)], max_bad_rows=0.95)
    assert cache.rejects["line"].tolist() == list(range(2, 26))
    assert (data.levels(data.tensors(cache)["image"])[1] == squeezed(opened(data.photo(1)))).all()


@both_stores
@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_allow_truncated_takes_a_file_as_far_as_it_goes(tmp_path, monkeypatch, store, form):
    cut = saved(picture(), form)[:-150]
    cache = data.of_photos(tmp_path, [cut, b"<html>"], allow_truncated=True, image_store=store, max_bad_rows=0.5)
    batch = data.tensors(cache)
    assert "cut short, and used as far as they go: 1, such as" in data.notes(cache)
    assert cache.rejects["line"].tolist() == [2] and not ImageFile.LOAD_TRUNCATED_IMAGES
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert (data.levels(batch["image"]) == [squeezed(opened(cut))]).all()


def test_an_image_too_narrow_to_resize_is_refused(tmp_path):
    files = {"train/a/1.png": saved(Image.new("L", (60_000, 1)), "PNG")}
    assert "train/a/1.png is too narrow" in data.refusal(tmp_path, files, "imagenet")


def test_sixteen_bits_get_a_note(tmp_path):
    cache = data.of_photos(tmp_path, [saved(Image.fromarray(np.full((9, 9), 3000, np.uint16)), "PNG")])
    assert "over 8 bits a value" in data.notes(cache)


@both_stores
def test_each_distinct_image_is_stored_once_and_its_size_announced(tmp_path, caplog, store):
    photos = [data.photo(seed, (200, 100)) for seed in range(3)]
    cache = data.of_photos(tmp_path, photos * 2, image_store=store)
    expected = 3 * 3 * (200 * 100 + data.SIDE**2) if store == "pixels" else sum(map(len, photos))
    (part,) = find_manifest(cache.path).tables["shared/images"]
    assert part.rows == 3 and 0 < part.size - expected < 700
    assert f"features will write about {expected / 1000:.1f} kB" in caplog.text


def test_new_or_changed_photos_decode_only_their_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "PART_BYTES", 8000)
    monkeypatch.setattr(folders, "SETTLE_SECONDS", -1)
    recipe = data.write(tmp_path / "data", {f"train/a/{n:03}.jpg": data.photo(n) for n in range(0, 200, 2)}, "imagenet")
    assert built_by_step(build(recipe, tmp_path / "out"))["features"] > 8
    for name, seed in (("101.jpg", 1), ("050.jpg", 3)):
        (tmp_path / "data/train/a" / name).write_bytes(data.photo(seed))
        hashed, digest_file = [], folders.digest_file
        with monkeypatch.context() as patch:
            patch.setattr(folders, "digest_file", lambda path: hashed.append(path.name) or digest_file(path))  # noqa: B023
            again = build(recipe, tmp_path / "out")
        assert hashed == [name] and built_by_step(again)["features"] in (1, 2)
    assert again.digest == build(recipe, tmp_path / "clean").digest


def keyed_png(depth, samples, key):
    """Two pixels of grey, or of red, green and blue, and a colour that is transparent. Pillow writes few depths."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    bits = "".join(f"{sample:0{depth}b}" for sample in samples).ljust(8, "0")
    row = int(bits, 2).to_bytes(len(bits) // 8)
    header = struct.pack(">IIBBBBB", 2, 1, depth, 2 if len(key) == 3 else 0, 0, 0, 0)
    chunks = {b"IHDR": header, b"tRNS": struct.pack(f">{len(key)}H", *key), b"IDAT": zlib.compress(b"\0" + row)}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(name, body) for name, body in (chunks | {b"IEND": b""}).items())


def with_transparency(is_used):
    """Files of every form that can have a transparent pixel. Each has one, or else none."""
    alpha = Image.new("L", (64, 48), 255)
    alpha.putpixel((3, 3), 128 if is_used else 255)
    colour, grey = picture(), picture().convert("L")
    colour.putalpha(alpha)
    grey.putalpha(alpha)
    palette = picture().quantize(16)
    palette.putpalette([*palette.getpalette(), 9, 9, 9])
    index, key = (0, 1) if is_used else (16, 2)
    return [
        *(saved(colour, form) for form in ("PNG", "WEBP", "TIFF")),
        *(saved(grey, form) for form in ("PNG", "TIFF")),
        *(saved(palette, form, transparency=index, optimize=False) for form in ("PNG", "GIF")),
        saved(palette, "PNG", transparency=b"\xff" * index + b"\x80"),
        *(keyed_png(depth, [1, 0], [key]) for depth in (2, 4, 8)),
        keyed_png(1, [0, 1 if is_used else 0], [1]),
        keyed_png(16, [0x1201, 0], [0x1200 + key]),
        keyed_png(8, [1, 2, 1, 2, 1, 2], [1, 2, key]),
        keyed_png(16, [0x1234] * 3 + [0] * 3, [0x1234, 0x1234, 0x1234 * key]),
    ]


@pytest.mark.filterwarnings("ignore:Palette images")
def test_transparency_is_noted_only_where_a_pixel_has_it(tmp_path):
    photos = with_transparency(True)
    for _ in range(2):  # the second build decodes nothing
        cache = data.of_photos(tmp_path, photos)
        assert f"stored under them, often black: {len(photos)}, such as" in data.notes(cache)
    assert (data.levels(data.tensors(cache)["image"]) == [squeezed(opened(photo)) for photo in photos]).all()
    assert "transparent pixels" not in data.notes(data.of_photos(tmp_path, with_transparency(False)))
