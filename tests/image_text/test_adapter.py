"""What BEiT-3's script asks of its data."""

import json
from argparse import Namespace

import numpy as np
import pytest
import torch

import batchmill
from batchmill.kinds.image_text import upstream
from batchmill.kinds.image_text.kind import KIND
from batchmill.ops.images import choices, on_cpu, on_device
from tests.image_text import data

FLAGS = {
    **{"task": "coco_captioning", "input_size": 48, "num_max_bpe_tokens": 20, "vocab_size": 64010},
    **{"batch_size": 4, "eval_batch_size": None, "dist_eval": False, "num_workers": 0, "seed": 0, "start_epoch": 0},
    **{"randaug": True, "captioning_mask_prob": 0.7},
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return batchmill.build(KIND.example, tmp_path_factory.mktemp("beit3"), device="cpu")


def pixels(batches):
    return torch.cat([batch["image"] for batch in batches])


def epoch(cache, number):
    loader = cache.loader("train", 4, shuffle=True, augment=True, drop_last=True)
    loader.set_epoch(number)
    return pixels(loader)


def test_each_pass_is_the_next_epoch_until_one_is_set(cache):
    train = upstream.Batches(cache, "train", 4, is_train=True)
    assert not torch.equal(epoch(cache, 0), epoch(cache, 1))
    for number in (0, 1):
        assert torch.equal(pixels(train), epoch(cache, number))
    train.sampler.set_epoch(0)
    for _ in range(2):
        assert torch.equal(pixels(train), epoch(cache, 0))


def test_a_state_that_the_sampler_loads_is_kept(cache):
    train = upstream.Batches(cache, "train", 4, is_train=True)
    train.sampler.load_state_dict(train.sampler.state_dict() | {"epoch": 3, "cursor": 4})
    assert torch.equal(pixels(train), epoch(cache, 3)[4:])
    assert torch.equal(pixels(train), epoch(cache, 4))


def test_captioning_is_evaluated_on_each_photo_once(cache):
    image_ids = next(iter(cache.loader("train", 100)))["image_id"].tolist()
    photos = list(dict.fromkeys(image_ids))
    assert len(photos) < len(image_ids)
    whole = upstream.Batches(cache, "train", 4)
    assert {key for batch in whole for key in batch} == {"image", "image_id"}
    assert (len(whole), len(whole.dataset)) == (len(list(whole)), len(photos))
    assert torch.equal(pixels(whole), cache.batch("train", map(image_ids.index, photos))["image"])
    for rank in range(2):
        share = upstream.Batches(cache, "train", 4, dist_eval=True, rank=rank, world_size=2, pad=False)
        assert torch.cat([batch["image_id"] for batch in share]).tolist() == photos[rank::2]


def test_the_scripts_flags_give_loaders_and_references(cache, tmp_path):
    args = Namespace(data_path=cache.path, output_dir=tmp_path, **FLAGS)
    train, val = upstream.create_downstream_dataset(args)
    args.start_epoch = 5  # as loading a checkpoint does
    for number in (5, 6):
        assert torch.equal(pixels(train), epoch(cache, number))

    references = json.loads((tmp_path / "coco_karpathy_val_gt.json").read_text())
    rows = next(iter(cache.loader("val", 100)))
    captions = upstream.get_sentencepiece_model_for_beit3(args).batch_decode(rows["language_tokens"])
    assert [entry["id"] for entry in references["images"]] == torch.cat([batch["image_id"] for batch in val]).tolist()
    assert [entry["image_id"] for entry in references["annotations"]] == rows["image_id"].tolist()
    assert [entry["caption"] for entry in references["annotations"]] == captions


@pytest.mark.parametrize("flag", [{"task": "vqav2"}, {"input_size": 224}, {"vocab_size": 9}])
def test_a_flag_that_the_cache_contradicts_is_refused(cache, flag):
    with pytest.raises(batchmill.InputError, match=f"--{min(flag)} is .*, and the cache has"):
        upstream.create_downstream_dataset(Namespace(data_path=cache.path, **FLAGS | flag))


@pytest.mark.parametrize(
    ("flags", "refused"),
    [
        ({"train_interpolation": "random"}, "train_interpolation"),
        ({"aa": "v0"}, "aa"),
        ({"aa": ""}, "color_jitter"),
        ({"remode": "const"}, "remode"),
        ({"recount": 2}, "recount"),
        ({}, None),
        ({"aa": "", "color_jitter": 0.0}, None),
        ({"reprob": 0.0, "recount": 2}, None),
    ],
)
def test_augmentation_that_a_loader_lacks_is_refused(tmp_path, flags, refused):
    classes = data.build(tmp_path, {f"train/{name}/1.jpg": data.photo() for name in "abcd"}, "imagenet")
    defaults = {"aa": "rand-m9-mstd0.5-inc1", "color_jitter": 0.4, "reprob": 0.25, "remode": "pixel", "recount": 1}
    fitting = {"task": "imagenet", "input_size": classes.info["input_size"], "crop_pct": None}
    args = Namespace(data_path=classes.path, **FLAGS | defaults | fitting | flags)
    if refused:
        with pytest.raises(batchmill.InputError, match=f"--{refused} is .*, and can only be"):
            upstream.create_downstream_dataset(args)
    else:
        assert len(pixels(upstream.create_downstream_dataset(args)[0])) == 4


def test_the_tokenizer_has_what_the_engine_uses(cache):
    tokenizer = cache.tokenizer
    assert (tokenizer.cls_token_id, tokenizer.sep_token_id, len(tokenizer)) == (0, 2, cache.info["vocab_size"])
    rows = torch.tensor([[*tokenizer.encode("a red square"), tokenizer.pad_token_id]] * 2)
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == ["a red square"] * 2


def test_beit3s_auto_contrast_whitens_a_channel_without_black():
    image = np.array([[[0, 10, 7], [20, 30, 7]], [[51, 40, 7], [51, 250, 7]]], np.uint8)
    expected = [[[0, 255, 7], [100, 255, 7]], [[255, 255, 7], [255, 255, 7]]]
    assert on_cpu.apply("WashingAutoContrast", image, 0, choices.FIXED).tolist() == expected
    planes = torch.from_numpy(image).permute(2, 0, 1)[None]
    washed = on_device.apply("WashingAutoContrast", planes, np.zeros(1), choices.FIXED)
    assert washed[0].permute(1, 2, 0).tolist() == expected


def test_auto_contrast_changes_no_draw(tmp_path):
    cache = data.of_photos(tmp_path, [data.photo()] * 100)
    augments = [{"randaug": True}, {"randaug": True, "auto_contrast": "beit3"}]
    stretched, washed = (cache.batch("train", range(100), augment=augment)["image"] for augment in augments)
    is_changed = (stretched != washed).flatten(1).any(1)
    assert 0 < is_changed.sum() < 25  # a tenth of the images get the operation
    assert washed[is_changed].mean() > stretched[is_changed].mean() + 0.5
