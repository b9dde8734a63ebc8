"""`model`: batches as a Hugging Face model's processor makes them."""

import subprocess
import sys

import pytest
import torch
import transformers

from batchmill.kinds.image_text import inspection
from tests.image_text import data
from tests.image_text.test_tokenizers import FILES, SPLITS, TEXTS, clip_tokenizer
from tests.support import TINY_MODEL

PHOTOS = {"train/cat/1.jpg": data.photo(1, (301, 200)), "train/dog/2.jpg": data.photo(2, (333, 500))}
UNSET = {"input_size": None, "tokenizer": None}


def assert_close(pixels, processor, photos):
    expected = processor(list(map(data.opened, photos)), return_tensors="pt")["pixel_values"]
    assert ((pixels - expected) * torch.tensor(processor.image_std)[:, None, None]).abs().max() < 2.01 / 255


def vit():
    return transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_MODEL))


def resnet():
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(hidden_sizes=[8], depths=[1]))


@pytest.mark.parametrize(
    ("name", "model"), [("google/vit-base-patch16-224@main", vit), ("microsoft/resnet-50", resnet)]
)
def test_a_classifier_takes_the_batches(tmp_path, name, model):
    processor = transformers.AutoImageProcessor.from_pretrained(name.partition("@")[0])
    for store in ("jpeg", "pixels"):
        cache = data.build(tmp_path, PHOTOS, "classification", model=name, image_store=store, **UNSET)
        batch = data.tensors(cache)
        assert_close(batch["pixel_values"], processor, PHOTOS.values())
    assert list(batch) == ["pixel_values", "labels"] and cache.decode(batch["labels"]) == ["cat", "dog"]
    assert model()(**data.tensors(cache, augment=True)).loss.isfinite()
    assert inspection.show(cache._contents, batch)["label"] == "cat"


def test_clip_takes_the_batches_and_a_cached_build_loads_no_transformers(tmp_path):
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    processor = transformers.CLIPProcessor(images, clip_tokenizer())
    text = TINY_MODEL | {"max_position_embeddings": 20, "bos_token_id": 54, "eos_token_id": 55, "vocab_size": 56}
    config = transformers.CLIPConfig(text_config=text, vision_config=TINY_MODEL | {"image_size": 32, "patch_size": 16})
    for part in (processor, config):
        part.save_pretrained(tmp_path / "data" / "clip")
    batch = data.tensors(data.build(tmp_path, FILES, "retrieval", SPLITS, model="clip", **UNSET))
    assert_close(batch["pixel_values"], images, [FILES["a.jpg"]] * 2)
    expected = processor.tokenizer(TEXTS, padding="max_length", truncation=True, max_length=20)
    assert {key: batch[key].tolist() for key in batch.keys() - {"pixel_values"}} == dict(expected)
    assert transformers.CLIPModel(config)(**batch, return_loss=True).loss.isfinite()

    code = (
        "import sys, batchmill; batchmill.build('data', 'out', device='cpu'); assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)

    batch = data.tensors(data.build(tmp_path, FILES, "captioning", SPLITS, model="clip", **UNSET))
    assert batch["labels"].equal(batch["input_ids"].where(batch["attention_mask"] == 1, -100))
    assert "at most 20 tokens" in data.refusal(tmp_path, {}, "retrieval", SPLITS, model="clip", max_length=21, **UNSET)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("DeiT", {"size": 40, "crop_size": 33}), ("ConvNext", {"size": 384}), ("ViT", {"size": 16, "resample": 0})],
)
def test_other_ways_to_resize(tmp_path, name, settings):
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    processor.save_pretrained(tmp_path / "data" / "own")
    cache = data.build(tmp_path, PHOTOS, "classification", model="own", **UNSET)
    assert_close(data.tensors(cache)["pixel_values"], processor, PHOTOS.values())


@pytest.mark.parametrize(
    ("config", "keys", "phrase"),
    [
        ({"image_processor_type": "DetrImageProcessor"}, {}, "the DetrImageProcessor of own cannot be matched"),
        ({"image_processor_type": "MobileViTImageProcessor", "crop_size": 224}, {}, "MobileViTImageProcessor of own"),
        ({"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 9}}, {}, "not square"),
        ({"image_processor_type": "ViTImageProcessor"}, {}, "own has no tokenizer. Name one in `tokenizer`"),
        ("{", {}, "cannot load the image processor of own"),
        (None, {}, "own has no image processor"),
        (None, {"input_size": 8}, "`input_size` does not apply with `model`"),
    ],
)
def test_a_model_that_will_not_do(tmp_path, config, keys, phrase):
    files = FILES | {"own/preprocessor_config.json": config}
    assert phrase in data.refusal(tmp_path, files, "retrieval", SPLITS, model="own", **(UNSET | keys))
