"""Features from a folder of photos, against a plain loop over the same model."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

import batchmill
from batchmill.kinds.visual_dialog import photos
from tests import support
from tests.visual_dialog import data

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TINY_VISION = TINY | {"image_size": 16, "patch_size": 8}
SPLIT = {"images": "photos"}


def saved(folder, network):
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 16}')
    return str(folder)


def resnet(folder, seed=0):
    torch.manual_seed(seed)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[1, 1])
    return saved(folder, transformers.ResNetForImageClassification(config))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return resnet(tmp_path_factory.mktemp("model"))


def photo(seed, size=None, form="JPEG"):
    pixels = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(size or (20 + seed % 7, 30)).save(file := io.BytesIO(), form)
    return file.getvalue()


def files_of(root, ids, changes=()):
    (root / "data/photos/more").mkdir(parents=True, exist_ok=True)
    files = data.raw([data.dialog(n, "a cat", [data.turn()]) for n in ids])
    files |= {f"photos/COCO_val2014_{n:012}.jpg": photo(n) for n in ids} | dict(changes)
    return {name: content for name, content in files.items() if content is not None}


def plain_loop(model, contents, tower=lambda network: network):
    processor = AutoImageProcessor.from_pretrained(model, backend="pil")
    network = tower(transformers.AutoModel.from_pretrained(model))
    inputs = [processor(Image.open(io.BytesIO(content)).convert("RGB"), return_tensors="pt") for content in contents]
    with torch.no_grad():
        return torch.stack([network(**own).pooler_output.flatten() for own in inputs])


def features(cache):
    return data.tensors(cache)["img_feat"]


def test_features_equal_a_plain_loop(tmp_path, model):
    ids = [*range(140, 100, -1), 120]
    files = files_of(tmp_path, ids)
    expected = plain_loop(model, map(photo, ids))
    cache = data.build(tmp_path, files, SPLIT, feature_model=model, img_norm=False)
    torch.testing.assert_close(features(cache), expected, rtol=1e-4, atol=1e-5)
    assert Path(cache.trace("train", 40)[1]["file"]).name == "COCO_val2014_000000000120.jpg"
    normalised = features(data.build(tmp_path, files, SPLIT, feature_model=model))
    torch.testing.assert_close(normalised, torch.nn.functional.normalize(expected), rtol=1e-4, atol=1e-5)


@support.needs_cuda
def test_a_gpu_gives_nearly_the_same(tmp_path, model):
    recipe = data.write(tmp_path / "data", files_of(tmp_path, range(40)), SPLIT, feature_model=model)
    torch.cuda.reset_peak_memory_stats()
    on_gpu, on_cpu = (batchmill.build(recipe, tmp_path / device, device=device) for device in ("cuda", "cpu"))
    assert torch.cuda.max_memory_allocated() > 32 * 3 * 16 * 16 * 4
    torch.testing.assert_close(features(on_gpu), features(on_cpu), rtol=0, atol=2e-3)


def test_only_new_photos_and_new_weights_cost_anything(tmp_path, model, monkeypatch):
    monkeypatch.setattr(photos, "SHARD_PHOTOS", 4)

    def built(ids, model, changes=()):
        recipe = data.write(tmp_path / "data", files_of(tmp_path, ids, changes), SPLIT, feature_model=model)
        return support.built_by_step(support.build(recipe, tmp_path / "out"))["features"]

    assert built(range(10, 50), model) >= 4
    assert built([*range(10, 50), 3], model) == 1
    assert built(range(10, 50), resnet(tmp_path / "moved"), {"photos/unused_7.jpg": photo(7)}) == 0
    assert built(range(10, 50), resnet(tmp_path / "moved", seed=1)) >= 4


def test_a_bad_photo_is_a_bad_row(tmp_path, model):
    def name(image_id):
        return f"photos/COCO_val2014_{image_id:012}.jpg"

    changes = {name(1): None, name(2): b"", name(3): photo(3, (300, 300))[:-500], name(4): photo(4, (1, 500))}
    changes |= {"photos/more/5.png": photo(50, form="PNG"), "photos/6 (1).jpg": photo(6), "photos/._7.jpg": b"x"}
    changes |= {name(8): None, "photos/more/IMG_8.PNG": photo(8, (3, 3), "PNG"), "photos/7.txt": b"x"}
    files = files_of(tmp_path, range(9), changes)
    assert "dialog 1" in data.refusal(tmp_path, files, SPLIT, feature_model=model)
    cache = data.build(tmp_path, files, SPLIT, feature_model=model, max_bad_rows=0.9, img_norm=False)
    causes = dict(zip(cache.rejects["line"], cache.rejects["cause"], strict=True))
    phrases = {1: "has no photo in photos/", 2: "02.jpg is empty", 3: "is truncated", 4: "1 by 500", 5: "more/5.png"}
    assert {number: phrase for number, phrase in phrases.items() if phrase in causes[number]} == phrases
    assert data.whole(cache)["image_id"] == [0, 6, 7, 8]
    expected = plain_loop(model, [photo(0), photo(6), photo(7), photo(8, (3, 3), "PNG")])
    torch.testing.assert_close(features(cache), expected, rtol=1e-4, atol=1e-5)


def test_preprocessed_dialogs_find_their_photos_by_the_params(tmp_path, model, files):
    del files["img.h5"]
    (tmp_path / "data/photos").mkdir(parents=True)
    files |= {f"photos/{n}.jpg": photo(n) for n in (11, 12)}
    cache = data.build(tmp_path, files, SPLIT, feature_model=model, img_norm=False)
    torch.testing.assert_close(features(cache), plain_loop(model, [photo(11), photo(12)]), rtol=1e-4, atol=1e-5)
    files["data.h5"]["img_pos_train"][0] = 5
    cache = data.build(tmp_path, files, SPLIT, feature_model=model, max_bad_rows=0.5)
    assert (data.whole(cache)["image_id"], len(cache.rejects)) == ([12], 1)
    assert "`unique_img_train`" in data.refusal(
        tmp_path, files | {"params.json": data.params()}, SPLIT, feature_model=model
    )


def test_clip_gives_the_output_of_its_vision_side(tmp_path):
    config = transformers.CLIPConfig(text_config=TINY, vision_config=TINY_VISION, projection_dim=4)
    clip = saved(tmp_path / "clip", transformers.CLIPModel(config))
    cache = data.build(tmp_path, files_of(tmp_path, [1]), SPLIT, feature_model=clip, img_norm=False)
    torch.testing.assert_close(features(cache), plain_loop(clip, [photo(1)], lambda network: network.vision_model))


def test_what_cannot_work_is_refused(tmp_path, model):
    files = files_of(tmp_path, [1])
    classifier = saved(tmp_path / "vit", transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VISION)))
    assert "would be random" in data.refusal(tmp_path, files, SPLIT, feature_model=classifier)
    Path(classifier, "model.safetensors").write_bytes(b"cut")
    assert "cannot load" in data.refusal(tmp_path, files, SPLIT, feature_model=classifier)
    assert "has no config.json" in data.refusal(tmp_path, files, SPLIT, feature_model="photos")
    assert "needs a `feature_model`" in data.refusal(tmp_path, files, SPLIT)
    assert "needs a split with `images`" in data.refusal(tmp_path, files, feature_model=model)
    assert "keep one" in data.refusal(tmp_path, files, SPLIT | {"features": "dialogs.json"}, feature_model=model)
