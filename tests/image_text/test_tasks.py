"""Each task's samples, texts and export."""

import pytest
import torch
from transformers import AutoTokenizer

import batchmill
from batchmill.kinds.image_text import upstream
from batchmill.kinds.image_text.inspection import show
from tests.image_text import data
from tests.image_text.data import entry, export, ids
from tests.text.data import TINY_BERT

TEXT = ids("a red square")


def coco():
    return data.karpathy(
        entry("1.jpg", "restval", ["a red square", "the square"], filepath="val2014", cocoid=71),
        entry("2.jpg", "train", [], filepath="train2014", cocoid=72),
        entry("3.jpg", "Val ", ["a red square"] * 2, filepath="val2014", cocoid=73),
        entry("1.jpg", "restval", filepath="val2014", cocoid=71),
        entry("4.jpg", "train", filepath="train2014", cocoid=74),
    )


def test_retrieval_numbers_distinct_images_in_order(tmp_path):
    cache = data.build(tmp_path, coco(), "coco_retrieval", ["train", "val"])
    batch = data.tensors(cache)
    assert list(batch) == ["image", "image_id", "language_tokens", "padding_mask"]
    assert (batch["image_id"].tolist(), data.whole(cache, "val")["image_id"]) == ([0, 0, 0, 2], [0, 0])
    assert torch.equal(batch["image"][0], batch["image"][2]) and not torch.equal(batch["image"][0], batch["image"][3])
    assert [origin.get("record") or origin["file"][-13:] for origin in cache.trace("train", 2)] == [4, "val2014/1.jpg"]
    line = f'{{"image_path": "val2014/3.jpg", "text_segment": {TEXT}, "image_id": 0}}\n'
    assert export(cache, tmp_path / "export")["coco_retrieval.val.jsonl"] == line * 2


def test_flickr30k_takes_no_restval_and_says_so(tmp_path):
    cache = data.build(tmp_path, data.karpathy(entry("1.jpg", "restval"), entry("2.jpg")), "flickr30k")
    assert data.whole(cache)["image_id"] == [0]
    assert '1 image of the split "restval"' in data.notes(cache)
    assert '"flickr30k-images/2.jpg"' in export(cache, tmp_path / "export")["flickr30k.train.jsonl"]


def test_captioning_has_text_only_in_train(tmp_path):
    cache = data.build(tmp_path, coco(), "coco_captioning", ["train", "val"])
    train, val = data.whole(cache), data.whole(cache, "val", augment=True)
    assert (train["image_id"], val["image_id"], list(val)) == ([71, 71, 71, 74], [73], ["image", "image_id"])
    assert (train["masked_tokens"], train["language_masked_pos"]) == (train["language_tokens"], [[0] * 32] * 4)
    line = '{"image_path": "val2014/3.jpg", "text_segment": null, "image_id": 73}\n'
    assert export(cache, tmp_path / "export")["coco_captioning.val.jsonl"] == line


def test_a_test_split_alone_needs_no_tokenizer(tmp_path):
    listed = {"images": [{"id": 7, "file_name": "a.jpg"}, {"id": 3, "file_name": "b.jpg"}]}
    files = {"dataset.json": listed, "images/a.jpg": data.photo(0), "images/b.jpg": data.photo(1)}
    cache = data.build(tmp_path, files, "nocaps", ["test"], tokenizer=None)
    batch = data.whole(cache, "test")
    assert (list(batch), batch["image_id"], cache.tokenizer) == (["image", "image_id"], [7, 3], None)
    assert '"test/b.jpg"' in export(cache, tmp_path / "export")["nocaps.test.jsonl"]


def test_sentencepiece_ids_are_shifted_framed_and_cut(tmp_path):
    texts = ["a red square", "the Ω <mask> is </s>", "red " * 40]
    cache = data.build(tmp_path, data.karpathy(entry("1.jpg", sentences=texts)), "flickr30k", max_length=24)
    batch, rows = data.whole(cache), [[0, *ids(text)[:22], 2] for text in texts]
    assert batch["language_tokens"] == [row + [1] * (24 - len(row)) for row in rows]
    assert batch["padding_mask"] == [[0] * len(row) + [1] * (24 - len(row)) for row in rows]
    assert 3 in rows[1] and data.MASK not in rows[1] and rows[1].count(2) == 1
    assert (cache.info["mask_token_id"], cache.info["vocab_size"]) == (data.MASK, data.MASK + 1)
    assert (cache.tokenizer.encode(texts[0]), cache.decode(batch["language_tokens"])[0]) == (rows[0], texts[0])
    assert str(ids(texts[2])) in export(cache, tmp_path / "export")["flickr30k.train.jsonl"]


def test_a_hub_tokenizer_gives_its_own_ids(tmp_path):
    name, text = "FacebookAI/roberta-base", "A <mask> naïve square."
    cache = data.build(tmp_path, data.karpathy(entry("1.jpg", sentences=[text])), "flickr30k", tokenizer=name)
    expected = AutoTokenizer.from_pretrained(name)(text, padding="max_length", max_length=64)["input_ids"]
    assert data.whole(cache)["language_tokens"] == [expected]


def nlvr2(labels, folder="", **more):
    rows = [
        {"identifier": f"dev-8-0-{n}", "sentence": "a red square", "label": own} | more for n, own in enumerate(labels)
    ]
    photos = {f"images/{folder}dev-8-0-img{side}.png": data.saved(data.picture(side), "PNG") for side in (0, 1)}
    return photos | {"dataset.json": data.jsonl(*rows)}


@pytest.mark.parametrize(("folder", "more"), [("0/", {"directory": 0}), ("", {"directory": 0}), ("", {})])
def test_nlvr2_finds_both_images_and_reads_any_spelling_of_a_label(tmp_path, folder, more):
    cache = data.build(tmp_path, nlvr2(["True", "False", True, "true", False], folder, **more), "nlvr2")
    batch = data.tensors(cache)
    assert batch["label"].tolist() == [1, 0, 1, 1, 0]
    for side, key in enumerate(["image", "image2"]):
        assert (data.levels(batch[key])[4] == data.squeezed(data.picture(side))).all()
    stem = f"images/train/{folder}dev-8-0"
    assert export(cache, tmp_path / "export")["nlvr2.train.index.jsonl"].splitlines()[1] == (
        f'{{"image_path": "{stem}-img0.png", "image2_path": "{stem}-img1.png", "text_segment": {TEXT}, '
        '"label": 0, "identifier": "dev-8-0-1"}'
    )


def test_classes_and_their_images_are_in_code_point_order_without_stray_files(tmp_path):
    names = ["B/x.png", "b/_10.JPEG", "b/_9.jpg", "b/a/0.jpg", "b/a-b/0.webp", "b/a/c/0.jpg"]
    stray = [".ipynb_checkpoints/1.jpg", "b/._1.JPEG", "b/notes.txt", "b/.cache/1.jpg", "loose.jpg", "a/empty.txt"]
    files = {f"data_train/{name}": data.photo(seed) for seed, name in enumerate(names + stray)}
    files["data_val/b/1.jpg"] = data.photo(99)
    cache = data.build(tmp_path, files, "imagenet", {name: {"images": f"data_{name}"} for name in ("val", "train")})
    assert (data.whole(cache)["label"], data.whole(cache, "val")["label"]) == ([0, 2, 2, 2, 2, 2], [2])
    assert cache.decode(torch.eye(3)) == cache.vocab["class"] == cache.info["labels"] == ["B", "a", "b"]
    assert "split `train` skips 6 names" in data.notes(cache)
    assert cache.trace("val", 0) == [{"file": f"{tmp_path}/data/data_val/b/1.jpg"}]
    lines = export(cache, tmp_path / "export")["imagenet.train.index.jsonl"].splitlines()
    assert lines == [f'{{"image_path": "train/{name}", "label": {0 if name < "a" else 2}}}' for name in names]


def test_nlvr2_takes_rows_without_a_label_outside_train(tmp_path):
    files = nlvr2([["True"], "False", None, "", -1, -100.0])
    cache = data.build(tmp_path, files, "nlvr2", ["test"])
    assert data.whole(cache, "test")["label"] == [1, 0, -100, -100, -100, -100]
    assert "no label, so the label -100, for 4 samples" in data.notes(cache)
    assert show(cache._contents, cache.batch("test", [2]))["label"] == "unknown"
    assert "4 bad rows among 6" in data.refusal(tmp_path, files, "nlvr2")


def test_a_split_with_one_label_is_noted(tmp_path):
    cache = data.build(tmp_path, nlvr2(["False"] * 2), "nlvr2", ["test"])
    assert 'split `test` has only one class, "False"' in data.notes(cache)
    files = data.vqa("train", (1, 1, "yes", ["yes"]), (2, 1, "t-shirt", ["t-shirt", "yes"]))
    notes = data.notes(data.build(tmp_path, files, "vqav2", data.vqa_splits("train"), min_answer_count=1))
    assert 'has only one answer, "yes"' in notes and 'lacks samples for 1 of the 2 labels: "t shirt"' in notes


def test_an_export_beside_the_images_leaves_their_folders(tmp_path):
    cache = data.build(tmp_path, {"train/a/1.jpg": data.photo()}, "imagenet")
    assert list(export(cache, tmp_path / "data")) == ["imagenet.train.index.jsonl"]
    (tmp_path / "other/train").mkdir(parents=True)
    with pytest.raises(batchmill.InputError, match="never replaces a folder"):
        export(cache, tmp_path / "other")


def test_a_linked_class_is_followed_and_a_loop_refused(tmp_path):
    files = {"train/a/1.jpg": data.photo(0), "elsewhere/1.jpg": data.photo(1)}
    data.write(tmp_path / "data", files, "imagenet")
    (tmp_path / "data/train/b").symlink_to("../elsewhere")
    assert data.whole(data.build(tmp_path, {}, "imagenet"))["label"] == [0, 1]
    (tmp_path / "data/elsewhere/again").symlink_to("../train")
    assert "train/b/again is a link to a folder that holds it" in data.refusal(tmp_path, {}, "imagenet")


def test_the_adapter_has_what_the_engine_uses(tmp_path):
    cache = data.build(tmp_path, {f"train/{n % 2}/{n}.jpg": data.photo(n) for n in range(5)}, "imagenet")
    train, val = upstream.Batches(cache, "train", 2, is_train=True), upstream.Batches(cache, "train", 2)
    assert (len(train), len(val), len(val.dataset), val.dataset.split) == (2, 3, 5, "train")
    assert val.dataset.label2ans == ["0", "1"]
    train.sampler.set_epoch(4)
    expected = cache.loader("train", 2, shuffle=True, augment=True)
    expected.set_epoch(4)
    assert torch.equal(next(iter(train))["image"], next(iter(expected))["image"])
    assert len(upstream.Batches(cache, "train", 2, dist_eval=True, rank=1, world_size=2)) == 2


@pytest.mark.parametrize(
    ("task", "files", "phrase"),
    [
        ("coco_captioning", {"dataset.json": {"images": [{"file_name": "1.jpg"}]}}, "needs Karpathy's file"),
        ("coco_captioning", {}, "dataset.json, record 1 (1.jpg): `cocoid` is missing"),
        (
            "flickr30k",
            data.karpathy(entry("1.jpg", sentences=["a", " "])),
            "record 1 (1.jpg, sentence 2): `raw` is empty",
        ),
        ("flickr30k", data.karpathy(entry("1.jpg", "val")), "split `train` has no samples in dataset.json"),
        ("flickr30k", {"dataset.json": [1]}, "needs a list `images`"),
        ("nlvr2", nlvr2(["True", 1]), "dataset.json, line 2 (dev-8-0-1): `label` is 1"),
        ("nlvr2", nlvr2(["True"], identifier="x"), "should be like dev-850-0-0"),
        ("nlvr2", nlvr2(["True"]) | {"images/dev-8-0-img1.png": None}, "images/dev-8-0-img1.png is missing"),
    ],
)
def test_wrong_annotations(tmp_path, task, files, phrase):
    assert phrase in data.refusal(tmp_path, data.karpathy(entry("1.jpg")) | files, task)


def test_a_text_that_gives_no_tokens(tmp_path):
    files = data.karpathy(entry("1.jpg", sentences=["a", "\u200b"]))
    config = {"tokenizer_class": "BertTokenizer", "bos_token": "[CLS]", "eos_token": "[SEP]"}
    files |= {"bert/vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n", "bert/tokenizer_config.json": config}
    assert "(1.jpg, sentence 2): its text has no tokens" in data.refusal(tmp_path, files, "flickr30k", tokenizer="bert")


@pytest.mark.parametrize(
    ("name", "phrase"), [("val/1.jpg", "val has images but no class folders"), ("val/b/1.jpg", "`train` lacks:\n  `b`")]
)
def test_a_val_folder_that_does_not_match_train(tmp_path, name, phrase):
    files = {"train/a/1.jpg": data.photo(), name: data.photo()}
    assert phrase in data.refusal(tmp_path, files, "imagenet", ["train", "val"])


@pytest.mark.parametrize(
    ("task", "keys", "phrase"),
    [
        ("flickr30k", {"tokenizer": "page.spm"}, "page.spm is not a sentencepiece model"),
        ("flickr30k", {"tokenizer": "none.spm"}, "none.spm, which does not exist"),
        ("flickr30k", {"tokenizer": TINY_BERT}, "has no bos_token or eos_token"),
        ("flickr30k", {"tokenizer": None}, "needs `tokenizer`"),
        ("flickr30k", {"crop_pct": 0.9}, "`crop_pct` does not apply to flickr30k"),
        ("flickr30k", {"augment": {"mask_prob": 0.5}}, "`mask_prob` does not apply"),
        ("flickr30k", {"augment": {"crop_scale": [1, 0.5]}}, "crop_scale"),
        ("flickr30k", {"mean": [124, 116, 104]}, "mean"),
        ("flickr30k", {"splits": ["dev"]}, 'has no split "dev"'),
        ("flickr30k", {"splits": {"train": {"images": "images"}}}, "needs `annotations`"),
        ("flickr30k", {"splits": {"train": {"images": "gone", "annotations": "dataset.json"}}}, "which is no folder"),
        ("imagenet", {"splits": {"train": {"images": "images", "from": "val"}}}, "does not take `from`"),
        ("imagenet", {"splits": {"val": {"images": "images"}}, "input_size": 32}, "above 32"),
        ("coco", {}, "task"),
    ],
)
def test_a_wrong_recipe(tmp_path, task, keys, phrase):
    files = data.karpathy(entry("1.jpg")) | {"page.spm": "<html>Not found</html>"}
    assert phrase in data.refusal(tmp_path, files, task, **keys)
