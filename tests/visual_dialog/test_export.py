"""The export, the stand-in for upstream's dataset, and decoding."""

import json
import pickle

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import batchmill
from batchmill.cache.manifest import find_manifest
from batchmill.kinds.visual_dialog import export, preprocessed, upstream
from batchmill.registry import find_kind
from flows.cli import main
from tests.support import flip_bit, plain, snapshot
from tests.visual_dialog import data

DIALOGS, PARAMS, FEATURES = "chat_processed_data.h5", "chat_processed_params.json", "data_img.h5"


def exported(cache, folder, *flags):
    """The exit status: 0, or the error."""
    with pytest.raises(SystemExit) as stop:
        main(["export", str(cache.path), str(folder), *flags])
    return stop.value.code


def test_a_build_from_the_export_gives_the_same_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "SLICE_BYTES", 3000)
    monkeypatch.setattr(preprocessed, "PIECE_BYTES", 20_000)
    files, splits = data.random_raw(80), {"train": {"rows": [0, 50]}, "val": {"rows": [50, 80]}}
    data.dialogs_of(files)[7]["image_id"] = 9999
    first = data.build(tmp_path, files, splits=splits, max_ans_len=4, max_bad_rows=0.1)
    assert exported(first, tmp_path / "export") == 0
    split = {"dialogs": DIALOGS, "features": FEATURES, "dense": tmp_path / "data/dense.json"}
    recipe = data.write(tmp_path / "export", {}, split, splits={"train": {}, "val": {}}, vocab=PARAMS)
    second = batchmill.build(recipe, tmp_path / "out")
    assert (first.vocab, first.info) == (second.vocab, second.info)
    assert upstream.Dataset(first).data == upstream.Dataset(second).data
    for name in splits:
        for ours, again in zip(*(cache.loader(name, 7, shuffle=True) for cache in (first, second)), strict=True):
            assert torch.allclose(ours.pop("img_feat"), again.pop("img_feat"), rtol=0, atol=1e-6)
            assert plain(ours) == plain(again)


def test_the_export_holds_every_table_whatever_is_served(tmp_path, files):
    switches = dict.fromkeys(["use_question", "use_answer", "use_options", "use_history", "use_im"], False)
    files["data.h5"]["ans_index_train"][1, 5:] = 0
    exported(data.build(tmp_path, files, **switches), tmp_path)
    with h5py.File(tmp_path / DIALOGS) as dialogs, h5py.File(tmp_path / FEATURES) as features:
        expected = files["data.h5"] | {"num_rounds_train": np.array([10, 10])}
        assert {name: table[:].tolist() for name, table in dialogs.items()} == data.listed(expected)
        assert {table.dtype.name for table in dialogs.values()} == {"uint32"}
        assert features["images_train"][:].tolist() == data.PLAIN["img_feat"]
    ind2word = {str(number): word for number, word in enumerate(data.WORDS, 1)}
    assert json.loads((tmp_path / PARAMS).read_text()) == files["params.json"] | {"ind2word": ind2word}


def test_the_export_replaces_no_file_unless_told_to(tmp_path, files):
    cache, folder = data.build(tmp_path, files), tmp_path / "export"
    folder.mkdir()
    (folder / FEATURES).write_text("mine")
    before = snapshot(folder)
    assert f"`--overwrite`:\n  {folder / FEATURES}" in exported(cache, folder)
    assert snapshot(folder) == before
    assert exported(cache, folder, "--overwrite") == 0
    assert {path.name for path in folder.iterdir() if path.stat().st_size > 99} == {DIALOGS, PARAMS, FEATURES}


def test_a_failed_export_leaves_nothing(tmp_path, files, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    cache = data.build(tmp_path, files)
    monkeypatch.setattr(export, "_write_features", fail)
    assert "No space left" in exported(cache, tmp_path / "export")
    flip_bit(cache.path / find_manifest(cache.path).tables["train"][0].path)
    assert "is damaged" in exported(cache, tmp_path / "export")
    assert not any((tmp_path / "export").iterdir())


def test_a_kind_without_an_export_says_so(tmp_path):
    assert "kind `text` has no export" in exported(batchmill.build(find_kind("text").example, tmp_path), tmp_path)


def test_the_pool_is_stored_once_and_narrow(tmp_path):
    cache = data.build(tmp_path, data.random_raw(200, options=50), splits={"a": {"rows": [0, 99]}, "b": {}})
    tables = find_manifest(cache.path).tables
    assert tables["pool/a"] == tables["pool/b"]
    assert sum(part.size for part in tables["options/b"] + tables["pool/b"]) < 200 * 10 * 50 + 60 * 23 + 500


def test_the_stand_in_serves_upstreams_own_data_loader(tmp_path, raw):
    keys = {"splits": {"val": {"rows": [1, 2]}, "train": {}}, "max_ans_len": 2}
    dataset = upstream.Dataset(data.build(tmp_path, raw | {"params.json": data.params()}, **keys), batch_size=2)
    assert (dataset.vocabSize, dataset.numRounds, dataset.batchSize, dataset.useGPU) == (12, 10, 2, False)
    assert (dataset.word2ind["<START>"], dataset.ind2word[11], len(dataset.word2ind)) == (10, "<END>", 11)
    assert (dataset.numDataPoints, dataset.split, list(dataset)) == ({"val": 1, "train": 2}, "train", [0, 1])
    (batch,) = DataLoader(dataset, dataset.batchSize, collate_fn=dataset.collate_fn)
    assert data.listed(batch) == data.without("img_feat") and batch["index"] == [0, 1]
    dataset.split = "val"
    assert pickle.loads(pickle.dumps(dataset)).collate_fn([0])["image_id"].tolist() == [12]
    with pytest.raises(batchmill.InputError, match='no split "test"'):
        dataset.split = "test"


def test_without_options_the_stand_in_still_has_their_keys_and_can_evaluate(tmp_path, raw):
    keys = {"splits": {"train": {}, "val": {}}, "max_ans_len": 2, "use_options": False}
    dataset = upstream.Dataset(data.build(tmp_path, raw | {"params.json": data.params()}, **keys))
    batch = dataset.collate_fn([1, 0])
    assert [batch[key].shape for key in ("opt", "opt_len", "ans_id")] == [(2, 10, 0, 0), (2, 10, 0), (2, 10)]
    dataset.split = "val"
    assert data.listed(dataset.collate_fn([0, 1])) == data.without("img_feat")


def test_decoding_stops_at_the_first_end_and_takes_scores_too(tmp_path, files):
    cache, ids = data.build(tmp_path, files), torch.tensor([[10, 7, 9, 11, 5], [10, 0, 0, 0, 0]])
    assert cache.decode(ids) == cache.decode(torch.eye(12)[ids]) == ["a UNK", ""]
    for wrong in ([10, 12], [[0.5, 1]], 3):
        with pytest.raises(batchmill.InputError, match="`output`"):
            cache.decode(wrong)
