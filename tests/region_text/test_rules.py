"""Batches without augmentation."""

import itertools

import numpy as np
import pytest
import torch

import batchmill
from batchmill.kinds.region_text import upstream
from tests.region_text import data
from tests.support import epoch

PICTURES = [1, 2, 3, 1, 2, 7, 8]


def test_every_key_of_a_batch(good):
    assert data.spelled(good["input_ids"]) == [
        "[CLS] a dog runs after a red ball . [SEP] dog ball [SEP]",
        "[CLS] a bus waits . [SEP] bus road tree [SEP]",
        "[CLS] [UNK] one [UNK] on a cake [SEP] cake plate [SEP]",
        "[CLS] what is the ball ? [SEP] red [SEP]",
        "[CLS] is it a bus ? [SEP] no [SEP]",
        "[CLS] a boat [SEP] boat [SEP]",
        "[CLS] a kite [SEP] kite sky [SEP]",
    ]
    assert good["segment_ids"][0] == [0] * 10 + [1] * 3 + [0] * 7
    assert good["input_mask"][0] == [1] * 13 + [0] * 7 + [1, 1, 0, 0]
    assert good["input_mask"][1][20:] == [1] * 4
    assert good["img_feat"][0][0] == [1, 0.5, 0, 0.0625, 0.25, 0.3125, 0.25, 0.25]
    assert good["img_feat"] == [(data.boxes(picture).tolist() + [[0] * 8] * 4)[:4] for picture in PICTURES]
    assert good["lm_label_ids"] == [[-1] * 24] * 7
    assert good["is_next"] == good["is_img_match"] == [0] * 7
    assert (good["index"], good["height"], good["width"]) == (list(range(7)), [256] * 7, [512] * 7)
    assert good["img_id"] == ["coco_1", "coco_2", "coco_3", "coco_1", "coco_2", "cc_0_7", "cc_1_8"]


def test_berts_own_ids(tmp_path, files):
    cache = data.build(tmp_path, files, tokenizer="google-bert/bert-base-uncased")
    ids = [101, 1037, 3899, 3216, 2044, 1037, 2417, 3608, 1012, 102, 3899, 3608, 102]
    assert data.whole(cache)["input_ids"][0] == ids + [0] * 7
    assert (cache.info["vocab_size"], cache.info["mask_token_id"]) == (30522, 103)


@pytest.mark.parametrize("length", [5, 8, 11])
def test_a_pair_is_cut_by_popping_the_longer_text(tmp_path, length):
    sizes = itertools.product(range(1, 12), range(12))
    pairs = [([f"a{n}" for n in range(a)], [f"b{n}" for n in range(b)]) for a, b in sizes]
    cache = data.build(tmp_path, data.coco([(" ".join(a), " ".join(b)) for a, b in pairs]), max_length=length)
    for (a, b), text in zip(pairs, data.texts(cache), strict=True):
        room = length - 2 - bool(b)
        while len(a) + len(b) > room:
            (a if len(a) > len(b) else b).pop()
        assert text.split() == ["[CLS]", *a, "[SEP]", *b, *["[SEP]"] * bool(b)]


def test_special_tokens_in_a_text_count_as_text(tmp_path):
    batch = data.whole(data.build(tmp_path, data.coco([("one [SEP] [PAD] two", "[MASK]")]), max_length=9))
    tokens = " ".join(data.VOCAB[token] for token in batch["input_ids"][0])
    assert tokens == "[CLS] one [SEP] [PAD] two [SEP] [MASK] [SEP] [PAD]"
    assert batch["segment_ids"] == [[0] * 6 + [1, 1, 0]]
    assert batch["input_mask"][0][:9] == [1] * 8 + [0]


@pytest.mark.parametrize(
    ("keys", "tags", "answer"),
    [
        ({}, " tree tree [SEP]", " red no [SEP]"),
        ({"use_gtlabels": False}, " dog [SEP]", " red no [SEP]"),
        ({"use_b": False}, "", ""),
    ],
)
def test_where_text_b_comes_from(tmp_path, files, keys, tags, answer):
    files[data.LABELS][0] = data.label_row(1, "dog", gt_objects=data.tags("tree tree"))
    files[data.ANSWERS][0] = data.answer_row(101, "red", "no")
    texts = data.texts(data.build(tmp_path, files, **keys))
    assert texts[0] == f"[CLS] a dog runs after a red ball . [SEP]{tags}"
    assert texts[3] == f"[CLS] what is the ball ? [SEP]{answer}"


@pytest.mark.parametrize(("chunks", "kept"), [([0, 1], ["cc_0_7"]), ([1, 2], ["cc_1_8"]), ([1, 1], [])])
def test_chunks_out_of_range_need_not_exist(tmp_path, files, chunks, kept):
    for chunk in {0, 1} - set(range(*chunks)):
        files[f"features/googlecc/{chunk}/features.tsv"] = None
    cache = data.build(tmp_path, files, split={"chunks": chunks})
    assert data.whole(cache)["img_id"][5:] == kept
    assert f'{2 - len(kept)} of "googlecc"' in data.notes(cache)


def test_only_the_datasets_of_corpus_are_used(tmp_path, files):
    files["corpus.yaml"] = data.YAML.replace("coco_googlecc", "googlecc").replace("/coco", "/nowhere")
    cache = data.build(tmp_path, files)
    assert (data.whole(cache)["img_id"], data.whole(cache)["index"]) == (["cc_0_7", "cc_1_8"], [0, 1])
    assert '5 of "coco"' in data.notes(cache)


def test_features_start_at_data_dir_and_labels_at_the_yaml(tmp_path, files, good):
    moved = {name.replace("features/", "big/features/", 1): content for name, content in files.items()}
    assert data.whole(data.build(tmp_path, moved, split={"data_dir": "big"})) == good


def test_a_picture_is_its_dataset_its_chunk_and_its_id_as_written(tmp_path, files):
    files["corpus.tsv"] = [data.caption(img_id, "a") for img_id in ("cc_0_7", "cc_1_7", "coco_7", "coco_007")]
    files["features/googlecc/1/features.tsv"] = [(7, *data.feature_row(8)[1:])]
    files[data.COCO] = [("007", *data.feature_row(2)[1:]), (7, *data.feature_row(1)[1:])]
    files[data.LABELS] = [data.label_row(7, "one"), data.label_row("007", "two")]
    cache = data.build(tmp_path, files)
    assert data.tensors(cache)["img_feat"][:, 0, 0].tolist() == [7, 8, 1, 2]
    assert [text.split()[3] for text in data.texts(cache)] == ["boat", "boat", "one", "two"]
    assert cache.info["num_pictures"] == {"train": 4}


def test_float16_rounds_once_and_batches_stay_float32(tmp_path, files):
    values = np.random.default_rng(0).normal(0, 30, (4, 8)).astype(np.float32)
    files[data.COCO][0] = data.feature_row(1, values=values)
    features = data.tensors(data.build(tmp_path, files, feature_dtype="float16"))["img_feat"]
    assert features.dtype == torch.float32
    assert torch.equal(features[0], torch.from_numpy(values).half().float())


def test_box_columns_are_float32_quotients_and_are_not_clipped(tmp_path, files):
    corners = np.array([[-3.5, 10.1, 700.7, 333.3]], np.float32)
    files[data.COCO] = [(n, 641, 479, 1, data.encoded(corners), data.encoded([1, 2])) for n in (1, 2, 3)]
    (x1, y1, x2, y2), w, h = corners[0], np.float32(641), np.float32(479)
    expected = np.array([1, 2, x1 / w, y1 / h, x2 / w, y2 / h, (x2 - x1) / w, (y2 - y1) / h], np.float32)
    assert data.whole(data.build(tmp_path, files))["img_feat"][0][0] == expected.tolist()


@pytest.mark.parametrize("layout", ["bottom-up", "lxmert", "scene graph"])
def test_values_of_the_full_width_get_no_box_columns(tmp_path, layout):
    assert data.whole(data.build(tmp_path, data.good(layout), img_feature_dim=2))["img_feat"][0][1] == [1, 1.5]


def test_no_boxes_at_all(tmp_path, files, good):
    batch = data.tensors(data.build(tmp_path, files, max_img_seq_length=0), augment=True)
    assert (batch["img_feat"].shape, batch["input_mask"].shape) == ((7, 0, 8), (7, 20))


def test_a_trace_names_every_line_of_a_sample(tmp_path, files):
    traced = data.build(tmp_path, files).trace("train", 4)
    assert [(origin["file"].removeprefix(f"{tmp_path}/data/"), origin["line"]) for origin in traced] == [
        ("corpus.tsv", 5),
        (data.COCO, 2),
        (data.LABELS, 2),
        (data.ANSWERS, 2),
    ]


def test_the_adapter_serves_max_iters_batches_over_fresh_epochs(tmp_path, files):
    cache = data.build(tmp_path, files)
    batches = upstream.Batches(cache, "train", 4, max_iters=5, seed=3)
    assert (len(batches), len(batches.dataset), batches.dataset.tokenizer.mask_token) == (5, 7, "[MASK]")
    served = list(batches)
    assert [len(indices) for _, _, indices in served] == [4, 3, 4, 3, 4]
    images, targets, indices = served[4]
    expected = cache.batch("train", indices, augment=True, seed=3, epoch=2)
    assert torch.equal(torch.stack(images), expected["img_feat"])
    keys = ["input_ids", "input_mask", "segment_ids", "lm_label_ids", "is_next", "is_img_match"]
    for key, column in zip(keys, zip(*targets, strict=True), strict=True):
        assert torch.equal(torch.stack(column), expected[key])


def test_the_adapter_refuses_an_epoch_without_batches(tmp_path, files):
    with pytest.raises(batchmill.InputError, match="drop_last"):
        upstream.Batches(data.build(tmp_path, files), "train", 8, max_iters=5, drop_last=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_gpus_code_path_pads_and_widens_alike(tmp_path, files, torch_only, dtype):
    cache = data.build(tmp_path, files, feature_dtype=dtype)
    expected = epoch(cache, augment={"textb_sample_mode": 2})
    torch_only()
    assert epoch(cache, augment={"textb_sample_mode": 2}) == expected
