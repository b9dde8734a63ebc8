"""The distributions of the draws, each operation against Pillow, and the GPU's code against the CPU's."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from scipy.stats import chisquare, kstest

import batchmill
from batchmill.ops.draws import Draws
from batchmill.ops.images import choices, on_cpu, on_device
from batchmill.ops.images.choices import FIXED, IMAGENET
from batchmill.registry import find_kind
from tests.image_text import data
from tests.support import needs_cuda

COUNT = 40_000
DRAWS = Draws.for_samples(0, 0, torch.arange(COUNT))
VGA = np.full((COUNT, 2), [480, 640])


def is_even(values):
    return chisquare(list(Counter(values).values())).pvalue > 1e-4


@pytest.mark.parametrize(("least", "mean", "deviation"), [(0.5, 0.661, 0.116), (0.08, 0.433, 0.217)])
def test_crops(least, mean, deviation):
    chosen = choices.choose(VGA, 224, [least, 1], 0.3, None, DRAWS)
    corners, extents = chosen.boxes[:, :2], chosen.boxes[:, 2:]
    shares, ratios, room = extents.prod(1) / VGA.prod(1), extents[:, 1] / extents[:, 0], VGA - extents
    assert (shares.mean(), shares.std()) == pytest.approx((mean, deviation), abs=0.004)
    assert (ratios.min(), ratios.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert (corners >= 0).all() and (corners <= room).all() and (corners[room > 0] == room[room > 0]).any()
    assert (corners[room > 0] / room[room > 0]).mean() == pytest.approx(0.5, abs=0.005)
    assert chosen.flips.mean() == pytest.approx(0.3, abs=0.01)


def test_where_no_crop_fits_the_centre_is_taken():
    boxes = choices.crop_boxes(np.array([[3, 400], [400, 30], [1, 1]]), [0.5, 1], Draws(DRAWS.keys[:3]))
    assert boxes.tolist() == [[0, 198, 3, 4], [180, 0, 40, 30], [0, 0, 1, 1]]


def test_erased_boxes():
    boxes = choices.erased_boxes(COUNT, 224, 0.25, DRAWS)
    erased = boxes[boxes[:, 2] > 0]
    assert len(erased) / COUNT == pytest.approx(0.25, abs=0.01)
    assert erased[:, 2:].prod(1).mean() / 224**2 == pytest.approx(0.175, abs=0.003)
    assert erased[:, 2:].max() < 224 and (erased[:, :2] + erased[:, 2:]).max() == 224


def amounts_by_operation(policy):
    chosen = choices.choose(VGA, 200, [0.5, 1], 0.5, policy, DRAWS)
    applied = chosen.operations != "Identity"
    assert is_even(chosen.operations[applied]) and abs(np.corrcoef(applied.T)[0, 1]) < 0.02
    return {name: chosen.amounts[chosen.operations == name] for name in np.unique(chosen.operations)}


def test_the_text_tasks_policy():
    amounts = amounts_by_operation(FIXED)
    assert len(amounts) == 10 and len(amounts["Identity"]) / COUNT / 2 == pytest.approx(0.55, abs=0.01)
    assert set(amounts["Brightness"]) == set(amounts["Sharpness"]) == {1.36}
    for name, size in {"Rotate": 21, "ShearX": 0.21, "ShearY": 0.21, "TranslateX": 7, "TranslateY": 7}.items():
        assert set(amounts[name]) == {size, -size} and is_even(amounts[name])


def test_imagenets_policy():
    amounts = amounts_by_operation(IMAGENET)
    assert len(amounts) == 16 and len(amounts["Identity"]) / COUNT / 2 == pytest.approx(0.5, abs=0.01)
    signed = {name: (amounts[name] - 1) / 0.9 for name in ("Brightness", "Sharpness", "Color", "Contrast")}
    sizes = {"Rotate": 30, "ShearX": 0.3, "ShearY": 0.3, "TranslateX": 90, "TranslateY": 90}
    for magnitudes in (signed | {name: amounts[name] / size for name, size in sizes.items()}).values():
        assert is_even(magnitudes > 0) and abs(magnitudes).max() == pytest.approx(1)
        assert (abs(magnitudes).mean(), abs(magnitudes).std()) == pytest.approx((0.9, 0.049), abs=0.004)
    assert np.bincount(amounts["Posterize"].astype(int))[:2] / len(amounts["Posterize"]) == pytest.approx(
        [0.023, 0.976], abs=0.01
    )
    assert (np.median(amounts["Solarize"]), np.median(amounts["SolarizeAdd"])) == pytest.approx((26, 98.5), abs=1)


def by_pillow(name, image, amount, policy):
    if hasattr(ImageEnhance, name):
        return getattr(ImageEnhance, name)(image).enhance(amount)
    options = {"resample": Image.BICUBIC if policy.is_bicubic else Image.BILINEAR, "fillcolor": policy.fill}

    def affine(*matrix):
        return image.transform(image.size, Image.AFFINE, matrix, **options)

    return {
        "AutoContrast": lambda: ImageOps.autocontrast(image),
        "Equalize": lambda: ImageOps.equalize(image),
        "Invert": lambda: ImageOps.invert(image),
        "Posterize": lambda: ImageOps.posterize(image, int(amount)) if amount else Image.new("RGB", image.size),
        "Solarize": lambda: ImageOps.solarize(image, amount),
        "SolarizeAdd": lambda: image.point(lambda level: level + amount * (level < 128)),
        "Rotate": lambda: image.rotate(amount, **options),
        "ShearX": lambda: affine(1, amount, 0, 0, 1, 0),
        "ShearY": lambda: affine(1, 0, 0, amount, 1, 0),
        "TranslateX": lambda: affine(1, 0, amount, 0, 1, 0),
        "TranslateY": lambda: affine(1, 0, 0, 0, 1, amount),
    }[name]()


@pytest.mark.parametrize(
    ("policy", "name"),
    [(policy, name) for policy in (FIXED, IMAGENET) for name in policy.amounts if name != "Identity"],
    ids=lambda value: value if isinstance(value, str) else str(len(value.amounts)),
)
@pytest.mark.parametrize(("magnitude", "sign"), [(0.83, 1), (1, -1)])
def test_each_operation_is_pillows_on_either_path(policy, name, magnitude, sign):
    amount, is_warp = float(policy.amounts[name](magnitude, sign, 96)), name.startswith(("Rotate", "Shear", "Trans"))
    pixels = np.array(data.picture(size=(96, 96)))
    if not is_warp:
        pixels[..., 0] += np.random.default_rng(0).integers(30, size=(96, 96), dtype=np.uint8)
        pixels[..., 2] = 77
    expected = np.asarray(by_pillow(name, Image.fromarray(pixels), amount, policy)).astype(int)
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    by_torch = on_device.apply(name, planes, np.array([amount]), policy)[0].permute(1, 2, 0).numpy()
    for found in (on_cpu.apply(name, pixels, amount, policy), by_torch):
        errors = abs(found - expected)
        # Pillow rounds down, and does not blend a warp's edge with the fill.
        assert errors.mean() < 1.1 and np.quantile(errors, 0.9 if is_warp else 1) <= 2
        assert not errors.any() or name not in ("Equalize", "Invert", "Posterize", "Solarize", "SolarizeAdd")


def test_a_batch_is_the_drawn_crop_resized_and_flipped(tmp_path):
    photos = [data.saved(data.picture(seed, (150, 100)), "PNG") for seed in range(12)]
    batch = data.tensors(data.of_photos(tmp_path, photos), augment=True)
    chosen = choices.choose(np.full((12, 2), [100, 150]), 40, [0.5, 1], 0.5, None, Draws(DRAWS.keys[:12]).of("image"))
    assert 0 < chosen.flips.sum() < 12
    for found, photo, box, flip in zip(data.levels(batch["image"]), photos, chosen.boxes, chosen.flips, strict=True):
        expected = data.squeezed(data.opened(photo).crop((box[1], box[0], box[1] + box[3], box[0] + box[2])))
        assert abs(found.astype(int) - expected[:, :: -1 if flip else 1]).mean() < 0.1


def test_nlvr2s_two_images_draw_apart(tmp_path):
    row = {"identifier": "a-0", "sentence": "red", "label": "True"}
    files = {"dataset.json": data.jsonl(row), "images/a-img0.png": data.photo(), "images/a-img1.png": data.photo()}
    batch = data.tensors(data.build(tmp_path, files, "nlvr2"), augment=True)
    assert not torch.equal(batch["image"], batch["image2"])


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    files = {f"train/a/{seed}.jpg": data.photo(seed, (120, 90)) for seed in range(200)}
    return data.build(tmp_path_factory.mktemp("classes"), files, "imagenet", input_size=64)


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    entries = [
        data.entry(f"{n}.jpg", sentences=["a " * (1 + (n + k) % 43) for k in range(9)], cocoid=n) for n in range(200)
    ]
    return data.build(tmp_path_factory.mktemp("captions"), data.karpathy(*entries), "coco_captioning", max_length=48)


def test_erasing_fills_one_box_with_standard_noise(classes):
    clear, erased = (data.tensors(classes, augment={"erase_prob": chance})["image"] for chance in (0, 1))
    changed = clear != erased
    assert torch.equal(changed, (changed.any(3, True) & changed.any(2, True)).any(1, True).expand_as(changed))
    assert changed.flatten(1).any(1).all() and kstest(erased[changed], "norm").pvalue > 1e-4


def test_no_image_of_low_contrast_is_washed_out(captions):
    assert data.tensors(captions, augment=True)["image"].flatten(2).std(2).min() > 0.01


@pytest.mark.parametrize("share", [0, 0.7, 1])
def test_caption_masks(captions, share):
    batch = data.tensors(captions, augment={"mask_prob": share, "randaug": False})
    true, shown, chosen = batch["language_tokens"], batch["masked_tokens"], batch["language_masked_pos"].bool()
    lengths = (1 - batch["padding_mask"]).sum(1).tolist()
    assert {14, 45} <= set(lengths)
    assert chosen.sum(1).tolist() == [max(1, min(math.floor(n * share + 0.5), n - 1)) for n in lengths]
    assert not chosen[:, 0].any() and not (chosen & (true == 1)).any() and torch.equal(shown[~chosen], true[~chosen])
    assert is_even(chosen[torch.tensor(lengths) == 14].nonzero()[:, 1].tolist()) and (chosen & (true == 2)).any()
    hidden, kept, others = shown[chosen] == data.MASK, shown[chosen] == true[chosen], data.MASK - 2
    shares = hidden.float().mean().item(), kept.float().mean().item()
    assert shares == pytest.approx((0.8 + 0.1 / others, 0.1 + 0.1 / others), abs=0.008 if share else 0.03)
    assert shown[chosen][~kept].min() == 3 or not share


def test_of_a_captions_special_tokens_only_the_added_eos_and_the_unknown_one_are_chosen(tmp_path):
    files = data.karpathy(data.entry("1.jpg", sentences=["<s>a</s><mask> red<pad><unk>", "a red"], cocoid=1))
    cache = data.build(tmp_path, files, "coco_captioning", tokenizer="FacebookAI/roberta-base", max_length=10)
    assert "split `train`: the start token (BOS) comes twice in 1 sample," in data.notes(cache)
    batch = data.tensors(cache, augment={"mask_prob": 1})
    chosen = batch["language_masked_pos"][0].bool()
    targets = cache.tokenizer.convert_ids_to_tokens(batch["language_tokens"][0][chosen])
    assert (targets, chosen.nonzero()[-1].item()) == (["a", "Ġred", "<unk>", "</s>"], 8)
    assert torch.equal(batch["masked_tokens"][0][~chosen], batch["language_tokens"][0][~chosen])
    # Half of the 5 tokens that count, and of 4.
    assert data.tensors(cache, augment={"mask_prob": 0.5})["language_masked_pos"].sum(1).tolist() == [3, 2]


def test_the_gpus_code_ignores_autocast_and_leaves_huge_crops_to_the_host(tmp_path, captions, torch_only):
    huge = data.of_photos(tmp_path, [data.photo(size=(1200, 1200))])
    by_host = data.tensors(huge, augment=True)["image"]
    torch_only()
    expected = captions.batch("train", range(50), augment=True)["image"]
    with torch.autocast("cpu"):
        assert torch.equal(captions.batch("train", range(50), augment=True)["image"], expected)
    assert torch.equal(data.tensors(huge, augment=True)["image"], by_host)


def test_a_loader_refuses_keys_of_another_task(classes):
    with pytest.raises(batchmill.InputError, match="`mask_prob` does not apply to imagenet"):
        classes.loader("train", augment={"mask_prob": 0.5})


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", ["classes", "captions"])
def test_the_gpus_code_stays_within_its_stated_tolerance(request, torch_only, name, device):
    cache = request.getfixturevalue(name)
    step = 255 * torch.tensor(cache.info["std"])[:, None, None]
    expected = [cache.batch("train", range(200), augment={"randaug": on})["image"] for on in (False, True)]
    if device == "cpu":
        torch_only()
    found = [cache.batch("train", range(200), augment={"randaug": on}, device=device)["image"] for on in (False, True)]
    cropped, augmented = ((ours.cpu() - theirs).abs() * step for ours, theirs in zip(found, expected, strict=True))
    assert cropped.mean() < 0.3 and cropped.max() < 2.001
    assert augmented.mean() < 1


def test_an_override_may_be_a_tuple(tmp_path):
    cache = batchmill.build(find_kind("image_text").example, tmp_path)
    as_list, as_tuple = (cache.batch("train", [0], augment={"crop_scale": form([0.2, 0.3])}) for form in (list, tuple))
    assert torch.equal(as_list["image"], as_tuple["image"])
