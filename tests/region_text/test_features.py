"""Heavy data: decoded once, stored once, and served from any number of parts."""

import shutil
import sys

import numpy as np
import pytest
import torch

import batchmill
from batchmill.cache.manifest import find_manifest
from batchmill.kinds.region_text import shared_stages
from tests.processes import run
from tests.region_text import data
from tests.support import build, built_by_step

WIDE = {"img_feature_dim": 2054, "max_img_seq_length": 50}


def wide_files(count):
    rng = np.random.default_rng(0)
    values = [rng.random((rng.integers(51), 2054), np.float32) for _ in range(count)]
    rows = [(n, len(own), data.encoded(own)) for n, own in enumerate(values)]
    return data.coco([("a", "a")] * count) | {data.COCO: rows}, values


def feature_parts(cache):
    return find_manifest(cache.path).tables["shared/features"]


@pytest.fixture
def decoded(tmp_path, files):
    """Builds the files as they are now, and counts the feature shards that it took."""

    def count(**keys):
        return built_by_step(build(data.write(tmp_path / "data", files, **keys), tmp_path / "out"))["features"]

    return count


def test_a_new_chunk_is_all_that_is_decoded(files, decoded):
    assert decoded() == 3
    files["corpus.tsv"][2:2] = [data.caption("cc_00_9", "a kite"), data.caption("cc_00_10", "a dog")]
    files["features/googlecc/00/features.tsv"] = [data.feature_row(9), data.feature_row(10)]
    files["labels/googlecc/predictions_gt.tsv"][:0] = [data.label_row(9, "kite"), data.label_row(10, "dog")]
    assert decoded() == 1


@pytest.mark.parametrize("layout", ["oscar", "scene graph"])
def test_texts_and_their_settings_decode_nothing(files, decoded, layout):
    files |= data.good(layout)
    assert decoded() == 3
    files["corpus.tsv"][0] = data.caption("coco_1", "a red dog")
    files["corpus.tsv"].reverse()
    files[data.LABELS][1] = data.label_row(2, "tree")
    files[data.COCO].insert(0, data.feature_row(99, layout))
    assert decoded(max_length=9, use_b=False) == 0


def test_a_size_in_a_label_reaches_the_box_columns(tmp_path):
    files = data.good("scene graph")
    before = data.tensors(data.build(tmp_path, files))["img_feat"]
    files[data.LABELS][2] = data.label_row(3, "cake", image_w=2 * data.WIDTH)
    before[2, :, 2::2] /= 2
    assert torch.equal(data.tensors(data.build(tmp_path, files))["img_feat"], before)


def test_a_large_file_is_split_and_an_edit_decodes_little(tmp_path, files, decoded, monkeypatch):
    monkeypatch.setattr(shared_stages, "FEATURE_PART_BYTES", 2000)
    files |= data.coco([("a", "a")] * 400)
    assert decoded() > 8
    files[data.COCO][200] = data.feature_row(200, values=data.boxes(1, 4))
    assert decoded() in (1, 2)
    first_values = data.tensors(batchmill.open(tmp_path / "out/data"))["img_feat"][:, 0, 0]
    assert first_values.tolist() == [*range(200), 1, *range(201, 400)]


def test_a_picture_is_stored_once_unpadded_for_all_splits(tmp_path):
    files, values = wide_files(6)
    files["corpus.tsv"] *= 3
    files |= {"dev.yaml": files["corpus.yaml"].replace("corpus.tsv", "dev.tsv"), "dev.tsv": files["corpus.tsv"][4:6]}
    files[data.COCO].append((99, 50, data.encoded(np.ones((50, 2054)))))
    cache = data.build(tmp_path, files, splits={"train": {"yaml": "corpus.yaml"}, "dev": {"yaml": "dev.yaml"}}, **WIDE)
    (part,) = feature_parts(cache)
    assert 0 < part.size - sum(own.nbytes for own in values) < 500
    assert (cache.path / part.path).stat().st_nlink == 2
    assert torch.equal(data.tensors(cache, "dev")["img_feat"], data.tensors(cache)["img_feat"][4:6])


def test_the_size_is_announced_and_a_full_disk_refused(tmp_path, monkeypatch, caplog):
    files, values = wide_files(12)
    size, usage = sum(own.nbytes for own in values), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size - 1))
    assert f"features would write about {size / 1e6:.1f} MB, and the disk" in data.refusal(tmp_path, files, **WIDE)
    assert max(blob.stat().st_size for blob in tmp_path.glob("out/.store/blobs/*/*")) < 20_000
    data.build(tmp_path, files, feature_dtype="float16", **WIDE)
    assert f"features will write about {size / 2e6:.1f} MB" in caplog.text


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_batches_that_are_held_are_never_overwritten(tmp_path, dtype):
    files, values = wide_files(72)
    loader = data.build(tmp_path, files, feature_dtype=dtype, **WIDE).loader("train", 6, shuffle=True, augment=True)
    for _ in loader:
        pass  # leaves buffers to reuse
    whole = list(loader)
    views = [(batch["index"][-1], batch["img_feat"][-1].numpy()) for batch in loader]
    rows = [row for batch in whole for row in zip(batch["index"], batch["img_feat"].numpy(), strict=True)]
    assert len(rows) == 72
    for index, features in rows + views:
        expected = values[index].astype(dtype)
        assert (features[: len(expected)] == expected).all() and not features[len(expected) :].any()


SERVE = """
import resource, sys, batchmill
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
batches = list(batchmill.open(sys.argv[1]).loader("train", 2048, shuffle=True, augment=True))
print(sum(int((batch["img_feat"][:, 0, 0] == batch["index"]).sum()) for batch in batches))
"""


@pytest.mark.slow
def test_ten_thousand_parts_need_no_file_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_stages, "FEATURE_PART_BYTES", 1)
    cache = data.build(tmp_path, data.coco([("a", "a")] * 10_000))
    assert len({part.path for part in feature_parts(cache)}) == 10_000
    result = run([sys.executable, "-c", SERVE, cache.path])
    assert result.stdout == "10000\n", result.stderr
