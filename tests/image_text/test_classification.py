"""`classification` from folders."""

import numpy as np
import pytest
import torch
from PIL import Image

import batchmill
from tests.image_text import data
from tests.image_text.data import export, turned

TASK = "classification"
PETS = {"train/cat/1.jpg": data.photo(1), "train/dog/2.jpg": data.photo(2)}
HELD_OUT = {"train": {"images": "train"}, "dev": {"from": "train", "fraction": 0.3}}
RAMP = np.tile(np.linspace(0, 1, data.SIDE), (data.SIDE, 1))


def shown(root, files, **keys):
    """The levels of these files, in the order of their names."""
    files = {f"train/a/{name}": content for name, content in files.items()}
    cache = data.build(root, files, TASK, mean=[0.5] * 3, std=[0.5] * 3, **keys)
    return data.levels(data.tensors(cache)["image"]).astype(int), data.notes(cache)


def files_of(cache, split):
    count = len(data.tensors(cache, split)["image"])
    return [cache.trace(split, number)[-1]["file"].partition("/data/")[2] for number in range(count)]


def test_plain_photos_give_the_batches_of_imagenet(tmp_path):
    ours, theirs = (data.build(tmp_path / task, PETS, task) for task in (TASK, "imagenet"))
    for augment in (False, True):
        assert data.whole(ours, augment=augment) == data.whole(theirs, augment=augment)
    assert export(ours, tmp_path / "ours") == export(theirs, tmp_path / "theirs")
    assert ours.decode(torch.tensor([[0.1, 0.9]])) == ["dog"] and ours.decode([-100, 0]) == [None, "cat"]


@pytest.mark.parametrize("side", [1, 2, 32])
def test_any_size_can_be_augmented(tmp_path, side):
    files = {f"train/{n % 2}/{n}.jpg": data.photo(n) for n in range(60)}
    cache = data.build(tmp_path, files, TASK, input_size=side)
    assert data.tensors(cache, augment=True)["image"].shape == (60, 3, side, side)


def test_without_train_all_splits_give_classes_and_numbers_go_by_value(tmp_path):
    files = {"a/10/1.jpg": data.photo(1), "b/2/1.jpg": data.photo(2), "b/10/1.jpg": data.photo(3)}
    cache = data.build(tmp_path, files, TASK, ["a", "b"])
    assert (cache.info["labels"], data.whole(cache, "a")["label"]) == (["2", "10"], [1])


def test_equal_files_stay_together_and_new_photos_move_none(tmp_path):
    files = {f"train/{kind}/{n}.jpg": data.photo(n) for n in range(30) for kind in "ab"}
    cache = data.build(tmp_path, files, TASK, HELD_OUT)
    train, dev = (set(files_of(cache, split)) for split in HELD_OUT)
    assert train | dev == set(files) and not train & dev and 6 <= len(dev) <= 32
    assert {name.replace("/b/", "/a/") for name in dev} <= dev and "in another split" not in data.notes(cache)
    assert cache.decode(data.whole(cache, "dev")["label"]) == [name[6] for name in files_of(cache, "dev")]
    more = data.build(tmp_path, {f"train/A/{n}.jpg": data.photo(n) for n in range(30, 50)}, TASK, HELD_OUT)
    assert set(files_of(more, "dev")) & set(files) == dev


def test_photos_without_labels(tmp_path):
    new = {"test/x.jpg": data.photo(3), "predict/y.jpg": data.photo(4), "predict/2024/z.jpg": data.photo(5)}
    cache = data.build(tmp_path, PETS | new, TASK, ["train", "test", "predict"])
    assert list(data.whole(cache, "test")) == list(data.whole(cache, "predict")) == ["image"]
    assert files_of(cache, "predict") == ["predict/y.jpg", "predict/2024/z.jpg"]
    assert data.notes(cache) == "split `test` has no class folders, so its batches have only images"
    cache = data.build(tmp_path, {"predict/dog/3.jpg": data.photo(6)}, TASK, ["train", "predict"])
    assert data.whole(cache, "predict")["label"] == [1, -100, -100]
    with pytest.raises(batchmill.InputError, match="none of its splits has classes"):
        data.build(tmp_path, {}, TASK, ["test"]).decode([0])


def test_still_formats_count_and_programs_do_not(tmp_path):
    red = Image.new("RGB", (48, 48), (200, 0, 0))
    forms = {"jfif": "JPEG", "GIF": "GIF", "avif": "AVIF", "jp2": "JPEG2000", "tga": "TGA", "qoi": "QOI", "eps": "EPS"}
    levels, notes = shown(tmp_path, {f"1.{suffix}": data.saved(red, form) for suffix, form in forms.items()})
    assert len(levels) == 6 and np.abs(levels - [200, 0, 0]).max() <= 3 and "1.eps" in notes
    assert "no image that Pillow knows" in data.refusal(tmp_path, {"train/a/2.jpg": data.saved(red, "EPS")}, TASK)


@pytest.mark.parametrize("store", ["jpeg", "pixels"])
def test_deep_grey_is_scaled(tmp_path, store):
    grey = Image.fromarray((RAMP * 65535).round().astype(np.uint16))
    files = {f"1.{form}": data.saved(grey, form) for form in ("png", "tiff", "ppm")}
    levels, notes = shown(tmp_path, files, image_store=store)
    assert (levels == (RAMP * 255).round()[..., None]).all() and "white" not in notes


def test_a_guess_at_white_is_noted_and_other_values_are_bad(tmp_path):
    ramps = [RAMP.astype(np.float32), (RAMP * 255).astype(np.float32), (RAMP * 65535).astype(np.int32)]
    levels, notes = shown(tmp_path, {f"{n}.tif": data.saved(Image.fromarray(r), "TIFF") for n, r in enumerate(ramps)})
    assert np.abs(levels - RAMP[..., None] * 255).max() < 1 and "do not say which value is white" in notes
    files = {"train/a/9.tif": data.saved(Image.fromarray(ramps[0] - 1), "TIFF")}
    assert "9.tif has values from -1.0 to 0.0" in data.refusal(tmp_path, files, TASK)


def test_transparency_is_laid_on_white(tmp_path):
    files = {
        "1.png": data.saved(Image.new("RGBA", (8, 8), (0, 0, 255, 51)), "PNG"),
        "2.png": data.saved(Image.new("LA", (8, 8), (0, 0)), "PNG"),
        "3.gif": data.saved(Image.new("P", (8, 8), 0), "GIF", transparency=0),
        "4.png": data.saved(Image.new("I;16", (8, 8), 300), "PNG", transparency=300),
    }
    levels, notes = shown(tmp_path, files)
    assert levels[:, 0, 0].tolist() == [[204, 204, 255], *[[255] * 3] * 3] and "transparent" not in notes


def test_photos_are_upright(tmp_path):
    upright = data.opened(turned()).transpose(Image.Transpose.ROTATE_270)
    clear = data.opened(turned()).convert("RGBA")
    clear.putpixel((0, 0), (0, 0, 0, 0))  # in a corner that the crop leaves out
    exif = Image.Exif()
    exif[274] = 6
    files = {"1.png": data.saved(upright, "PNG"), "2.jpg": turned(), "3.png": data.saved(clear, "PNG", exif=exif)}
    levels, _ = shown(tmp_path, files)
    assert (levels == levels[0]).all()


@pytest.mark.parametrize(
    ("splits", "phrase"),
    [
        ({"train": {"images": "train/cat"}}, "has images but no class folders"),
        ({"train": {"images": "train"}, "val": {"images": "."}}, "name the split `predict`"),
        (HELD_OUT | {"dev": {"from": "train", "fraction": 1e-9}}, "split `dev` gets none of the 2 photos in train"),
        (HELD_OUT | {"dev": {"from": "trian", "fraction": 0.1}}, "should name one with photos of its own"),
        (HELD_OUT | {"test": {"from": "train", "fraction": 0.7}}, "leave nothing of it"),
        (HELD_OUT | {"dev": {"from": "train", "fraction": 0.1, "group_by": "a"}}, "does not take `group_by`"),
        ({"train": {"images": "train", "delimiter": ";"}}, "does not take `delimiter`"),
    ],
)
def test_a_wrong_layout_or_split(tmp_path, splits, phrase):
    assert phrase in data.refusal(tmp_path, PETS, TASK, splits)
