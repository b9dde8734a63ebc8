"""Building from preprocessed HDF5."""

import h5py
import numpy as np
import pytest

import batchmill
from batchmill.kinds.visual_dialog import upstream
from batchmill.sources.hdf5 import open_tables
from batchmill.sources.inputs import Inputs
from tests.visual_dialog import data
from tests.visual_dialog.data import PLAIN, without

THREE_ROWS = {"images_train": [[3.0, 4], [0, 2], [5, 0]]}


def test_the_plain_batch(tmp_path, files):
    cache = data.build(tmp_path, files)
    assert data.whole(cache) == data.whole(cache, augment=True) == PLAIN
    assert data.notes(cache) == ""
    assert cache.vocab["word"] == ["<PAD>", *data.WORDS, "<START>", "<END>"]
    assert [cache.info[key] for key in ("vocab_size", "start_token_id", "end_token_id")] == [12, 10, 11]
    assert [list(origin.items())[1] for origin in cache.trace("train", 1)] == [("dialog", 1), ("row", 1)]


@pytest.mark.parametrize(
    ("switch", "keys"),
    [
        ("use_question", ["ques", "ques_len"]),
        ("use_answer", ["ans", "ans_len"]),
        ("use_history", ["cap", "cap_len"]),
        ("use_options", ["opt", "opt_len", "ans_id"]),
        ("use_im", ["img_feat"]),
    ],
)
def test_a_switch_leaves_out_its_keys_and_changes_no_other(tmp_path, files, switch, keys):
    digest = data.build(tmp_path, files).digest
    cache = data.build(tmp_path, files, **{switch: False})
    assert data.whole(cache) == without(*keys)
    assert cache.digest != digest


def test_without_ans_index_the_true_option_is_unknown(tmp_path, files):
    del files["data.h5"]["ans_index_train"]
    assert data.whole(data.build(tmp_path, files)) == PLAIN | {"ans_id": [[-1] * 10] * 2}


def test_one_split_may_lack_a_group(tmp_path, files):
    files["data.h5"] |= {name: table for name, table in data.tables("test").items() if not name.startswith("opt")}
    files["img.h5"]["images_test"] = files["img.h5"]["images_train"]
    cache = data.build(tmp_path, files, splits={"train": {}, "test": {}})
    assert data.whole(cache) == PLAIN
    assert data.whole(cache, "test") == without("opt", "opt_len", "ans_id") | {"image_id": [-1, -1]}


def test_an_empty_text_has_no_end_and_tokens_past_the_length_are_ignored(tmp_path, files):
    files["data.h5"]["cap_length_train"][0], files["data.h5"]["cap_train"][0] = 0, 99
    cache = data.build(tmp_path, files)
    assert data.whole(cache) == PLAIN | {"cap": [[10, 0, 0, 0, 0], [10, 7, 3, 8, 11]], "cap_len": [1, 4]}
    assert "1 text without a word, served as START alone (first: dialog 0, the caption)" in data.notes(cache)


def test_a_batch_is_trimmed_and_options_keep_two_spare_columns(tmp_path, files):
    files["data.h5"]["opt_list_train"] = np.pad(files["data.h5"]["opt_list_train"], [(0, 0), (0, 9)])
    files["data.h5"]["opt_train"][0, :, 2] = 1
    cache = data.build(tmp_path, files)
    shapes = [[cache.batch("train", [row])[key].shape[-1] for key in ("cap", "opt")] for row in (0, 1)]
    assert shapes == [[4, 5], [5, 6]]


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i4", "<u8"])
def test_any_integer_type_with_compression_and_ids_as_strings(tmp_path, files, dtype):
    files["params.json"]["word2ind"] = {word: str(n) for word, n in reversed(files["params.json"]["word2ind"].items())}
    recipe = data.write(tmp_path / "data", files)
    with h5py.File(recipe.with_name("data.h5"), "w") as file:
        for name, table in files["data.h5"].items():
            file.create_dataset(name, data=table, dtype=dtype, compression="gzip")
    assert data.whole(batchmill.build(recipe, tmp_path / "out")) == PLAIN


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8"])
def test_features_of_any_float_type_and_a_zero_row(tmp_path, files, dtype):
    files["img.h5"]["images_train"] = np.array([[3, 4], [0, 0]], dtype)
    assert data.whole(data.build(tmp_path, files))["img_feat"] == [PLAIN["img_feat"][0], [0, 0]]
    assert data.whole(data.build(tmp_path, files, img_norm=False))["img_feat"] == [[3, 4], [0, 0]]


def test_region_features_are_served_as_they_are(tmp_path, files):
    files["img.h5"]["images_train"] = np.ones((2, 3, 2))
    message = data.refusal(tmp_path, files)
    assert "(2, 3, 2)" in message and "`img_norm = false`" in message
    assert data.whole(data.build(tmp_path, files, img_norm=False))["img_feat"] == np.ones((2, 3, 2)).tolist()


@pytest.mark.parametrize(("rows", "ids"), [([2, 2], [13, 13]), ([1, 0], [12, 11]), ([2, 0], [13, 11])])
@pytest.mark.parametrize("part_rows", [1, 100])
def test_img_pos_picks_the_feature_row_and_the_image(tmp_path, files, monkeypatch, rows, ids, part_rows):
    monkeypatch.setattr("batchmill.kinds.visual_dialog.features.PART_ROWS", part_rows)
    files |= {"img.h5": THREE_ROWS, "params.json": data.params(unique_img_train=[11, "12", 13])}
    files["data.h5"]["img_pos_train"] = rows
    cache, normalised = data.build(tmp_path, files), [*PLAIN["img_feat"], [1, 0]]
    assert data.whole(cache) == PLAIN | {"img_feat": [normalised[row] for row in rows], "image_id": ids}
    assert upstream.Dataset(cache).data["train_img_fnames"] == [f"0000000000{image}.jpg" for image in ids]


def test_features_by_image_id(tmp_path, files):
    files["img.h5"] = {"features": [[0.0, 2], [np.nan, 1], [3, 4], [1, 1]], "image_id": [12, 5, 11, 12]}
    cache = data.build(tmp_path, files)
    assert data.whole(cache) == PLAIN
    assert "several rows for some images, such as 12" in data.notes(cache)


def test_spare_feature_rows_get_a_note(tmp_path, files):
    assert "has 3 rows for 2 images" in data.notes(data.build(tmp_path, files | {"img.h5": THREE_ROWS}))


def test_a_joined_trainval_file(tmp_path, files):
    files["data.h5"]["img_pos_train"][1], files["data.h5"]["ans_index_train"][1] = 0, 3
    cache = data.build(tmp_path, files)
    assert data.whole(cache) == PLAIN | {"ans_id": [[0] * 10, [2] * 10]}
    assert "`img_pos_train` restarts at dialog 1" in data.notes(cache)
    assert "in 10 rounds the true option is not the answer (first: dialog 1, round 0)" in data.notes(cache)


@pytest.mark.parametrize(
    ("table", "place", "value", "phrase"),
    [
        ("opt", (1, 4, 0), 0, "`opt_train` holds 0 in round 4, outside 1..3"),
        ("opt", (1, 0, 2), 4, "`opt_train` holds 4 in round 0, outside 1..3"),
        ("ans_index", (1, 9), 4, "`ans_index_train` holds 4 in round 9, outside 0..3"),
        ("ques", (1, 2, 1), 10, "holds 10 in round 2, a token id beyond the 9 words of params.json"),
        ("cap_length", 1, 70_000, "`cap_length_train` holds 70000, and `cap_train` is 3 wide"),
        ("img_pos", 1, 2, "`images_train` in img.h5 has 2 rows, and row 2 is needed"),
    ],
)
def test_a_bad_dialog_fails_the_build_or_is_left_out(tmp_path, files, table, place, value, phrase):
    files["data.h5"][f"{table}_train"][place] = value
    message = data.refusal(tmp_path, files)
    assert "split `train`" in message and "data.h5, dialog 1" in message and phrase in message
    cache = data.build(tmp_path, files, max_bad_rows=0.5)
    assert data.whole(cache) == {key: rows[:1] for key, rows in PLAIN.items()} | {"cap": [[10, 7, 8, 11]]}


def test_a_dialog_left_out_moves_no_other_dialogs_image_or_options(tmp_path, files):
    files["img.h5"]["images_train"][0][0], files["data.h5"]["opt_train"][0] = np.inf, 1
    cache = data.build(tmp_path, files, max_bad_rows=0.5)
    assert data.whole(cache) == {key: rows[1:] for key, rows in PLAIN.items()} | {"index": [0]}


@pytest.mark.parametrize(
    ("name", "changes", "phrase"),
    [
        ("img.h5", {"images_train": [[3.0, 4]]}, "`images_train` in img.h5 has 1 row, and row 1 is needed"),
        ("img.h5", {"images_train": [[3, 4], [np.nan, 1]]}, "`images_train` row 1 in img.h5 is not finite"),
        ("img.h5", {"images_train": [[3, 4], [1e200, 1]]}, "row 1 in img.h5 is not finite, or too large"),
        ("img.h5", {"images_train": [[3, 4], [0, 2]]}, "holds int64, and should hold floating-point"),
        ("img.h5", {"images_train": None, "images_val": [[1.0]]}, "neither `images_train` nor `features`"),
        ("img.h5", {"images_train": h5py.ExternalLink("other.h5", "x")}, "should be a table that lies in this file"),
        ("img.h5", {"features": [[1.0], [2]], "image_id": [11]}, "`image_id` has the shape [1], and `features` 2"),
        ("data.h5", {"cap_length_train": [2]}, "`cap_length_train` has 1 row, and `ques_train` has 2"),
        ("data.h5", {"ques_train": np.ones((2, 9, 4), int)}, "has the shape [2, 9, 4], not [N, 10, L]"),
        ("data.h5", {"cap_train": np.ones((2, 1025), int)}, "a width can be 1 to 1,024"),
        ("data.h5", {"opt_length_train": None}, "lacks the table `opt_length_train`"),
        ("data.h5", {"opt_list_train": [[5, 0], [6, 0], [7, 12]]}, "pool row 2: `opt_list_train` holds 12"),
        ("data.h5", {"num_rounds_train": [10, 11]}, "`num_rounds_train` holds 11, outside 0..10"),
        ("data.h5", {name: table[:0] for name, table in data.tables().items()}, "split `train` is empty"),
        ("params.json", data.params(data.WORDS[:5]), "beyond the 5 words of params.json"),
        ("params.json", {"word2ind": {"a": 1, "b": 1}}, '"b" has the id 1, as has "a"'),
        ("params.json", {"word2ind": {"a": 0, "b": 1}}, "should be 1 to 2, once each"),
        ("params.json", {"word2ind": None}, "no params file"),
        ("params.json", {"unique_img_train": [11]}, "`unique_img_train` in params.json has 1 image, and row 1"),
    ],
)
def test_wrong_files(tmp_path, files, name, changes, phrase):
    files[name] = {key: value for key, value in (files[name] | changes).items() if value is not None}
    assert phrase in data.refusal(tmp_path, files)


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"splits": {"val": {}}}, "data.h5 has no split `val`; it has `train`"),
        ({"max_ques_len": 20, "split": {"rows": [0, 1]}}, "only raw JSON takes `max_ques_len`, `rows`"),
        ({"splits": {"train": {}, "val": {"dialogs": "params.json"}}}, "All splits need the same format"),
        ({"split": {"features": "params.json"}}, "params.json is not a whole HDF5 file"),
    ],
)
def test_wrong_recipes(tmp_path, files, keys, phrase):
    assert phrase in data.refusal(tmp_path, files, **keys)


def test_hdf5_needs_its_params_and_ids_where_files_go_by_them(tmp_path, files):
    del files["params.json"]
    assert "the recipe needs `vocab`" in data.refusal(tmp_path, files)
    files["params.json"] = data.params()
    for more in ({"dense.json": []}, {"img.h5": {"features": [[1.0]], "image_id": [11]}}):
        assert "no `unique_img_train` to give the ids" in data.refusal(tmp_path, files | more)


def test_a_file_that_is_cut_short(tmp_path, files):
    content = data.write(tmp_path / "data", files).with_name("data.h5").read_bytes()
    assert "data.h5 is not a whole HDF5 file" in data.refusal(tmp_path, files | {"data.h5": content[:-200]})


def test_a_file_that_changes_while_it_is_read_fails_the_shard(tmp_path, files):
    file = Inputs(tmp_path / "memory").file(data.write(tmp_path, files).with_name("img.h5"))
    with pytest.raises(batchmill.InputError, match="changed during the build"), open_tables(file):
        data.write(tmp_path / "other", files | {"img.h5": THREE_ROWS}).with_name("img.h5").replace(file.path)
