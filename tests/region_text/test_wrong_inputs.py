"""Each refusal names the file, the line, the id and the cause."""

import json

import numpy as np
import pytest

from tests.region_text import data
from tests.text.data import tsv


@pytest.fixture
def refused(tmp_path, files):
    def check(*phrases, **keys):
        message = data.refusal(tmp_path, files, **keys)
        assert [phrase for phrase in phrases if phrase not in message] == [], message

    return check


def test_a_missing_picture(files, refused):
    del files[data.COCO][1]
    refused("corpus.tsv, line 2 (coco_2): picture 2 is missing", f"1 of 3 pictures is missing from {data.COCO}")


def test_ids_in_another_spelling_show_in_the_message(files, refused):
    files[data.COCO] = [(f"{picture}.0", *cells) for picture, *cells in files[data.COCO]]
    refused(f'3 of 3 pictures are missing from {data.COCO}, whose first id is "1.0"')


def test_many_missing_pictures_are_reported_together_before_any_is_decoded(files, refused, caplog):
    files |= data.coco([("a", "a")] * 40)
    del files[data.COCO][10:]
    refused("30 bad rows among 40", "line 11 (coco_10)", "and 25 more", "30 of 40 pictures", "max_bad_rows = 0.75")
    assert "will write" not in caplog.text


def test_max_bad_rows_leaves_out_every_row_of_a_missing_or_bad_picture(tmp_path, files, good):
    files[data.COCO] = [(1, 2, "????"), files[data.COCO][2]]
    cache = data.build(tmp_path, files, max_bad_rows=0.6)
    kept = {key: [column[row] for row in (2, 5, 6)] for key, column in good.items()}
    assert data.whole(cache) == kept | {"index": [0, 1, 2]}
    assert sorted(cache.rejects["line"]) == [1, 2, 4, 5]
    drawn = " ".join(text for seed in range(30) for text in data.texts(cache, augment={"mask_prob": 0}, seed=seed))
    assert not {"dog", "bus", "red", "no"} & set(drawn.split())


@pytest.mark.parametrize("id_map", [{"1": 0, "2": 1, "3": 2}, {"2": 1}, {"2": 2, "9": 2}])
def test_the_map_never_gives_a_missing_picture_anothers_row(files, refused, id_map):
    files[data.COCO] = [data.feature_row(picture) for picture in (1, 3, 9)]
    files["features/coco/imageid2idx.json"] = id_map
    refused("picture 2 is missing")


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("features/googlecc/0/features.tsv", ["`image_feature_path.googlecc`", "`chunks`"]),
        (data.LABELS, ["`image_label_path.coco`"]),
        (data.ANSWERS, ["corpus.tsv, line 4"]),
        ("corpus.tsv", ["`corpus_file`"]),
        ("corpus.yaml", ["yaml"]),
    ],
)
def test_a_missing_file(files, refused, name, phrases):
    files[name] = None
    refused(name, *phrases, max_bad_rows=0.9)


@pytest.mark.parametrize(
    ("name", "row", "phrase"),
    [
        (data.LABELS, (5, "{}"), f"picture 2 is missing from {data.LABELS}"),
        (data.LABELS, (2, "{'objects': []}"), "line 2, picture 2: the row is cut short or has invalid JSON"),
        (data.LABELS, (2, '"{""objects"": []}"'), "without quoting"),
        (data.LABELS, (2, '{"objects": []}'), "`image_h` is missing"),
        (data.LABELS, data.label_row(2, "", objects=[{"class": 3}]), "needs a `class` that is text"),
        (data.LABELS, data.label_row(2, "", objects=[{"class": "\ud800"}]), "needs a `class` that is text"),
        (data.ANSWERS, (5, "{}"), f"question 201 is missing from {data.ANSWERS}"),
        (data.ANSWERS, (201, json.dumps({"labels": "no"})), "line 2, question 201: `labels` should be a list"),
        (data.COCO, (2, "two", "AAAA"), 'its number of boxes is "two"'),
        (data.COCO, (2, 1, "AA*A"), "line 2, picture 2: invalid base64"),
        (data.COCO, (2, 1, data.encoded(range(8)).encode()), "written as b'...'"),
        (data.COCO, (*data.feature_row(2), "more"), "4 columns, not 3"),
    ],
)
def test_a_bad_label_answer_or_feature_row(files, refused, name, row, phrase):
    files[name][1] = row
    refused(phrase, "corpus.tsv, line 5 (coco_2)")


@pytest.mark.parametrize(
    ("columns", "dtype", "phrases"),
    [
        (2, "<f4", ["2 values a box", "the 6 box columns"]),
        (8, "<f8", ["16 values a box", "likely float64"]),
        (8, "<f2", ["4 values a box", "likely float16"]),
        (7, "<f4", ["7 values a box", "set it to match"]),
    ],
)
@pytest.mark.parametrize("pictures", [3, 20])
def test_a_wrong_size_names_its_likely_cause(files, refused, columns, dtype, phrases, pictures):
    files |= data.coco([("a", "a")] * pictures)
    files[data.COCO] = [(n, 2, data.encoded(data.boxes(n, 2)[:, :columns], dtype)) for n in range(pictures)]
    refused(f"{data.COCO}, line 1", "`img_feature_dim` is 8", *phrases)


@pytest.mark.parametrize("layout", ["oscar", "captioning", "scene graph", "bottom-up", "lxmert"])
def test_a_file_that_is_cut_short(files, refused, layout):
    files[data.COCO] = tsv(*data.good(layout)[data.COCO])[:-14]
    refused(f"{data.COCO}, line 3, picture 3", "cut short")


@pytest.mark.parametrize(
    ("value", "dtype", "phrase"),
    [(np.nan, "float32", "not finite"), (-np.inf, "float16", "not finite"), (70000, "float16", "70000 does not fit")],
)
def test_a_value_that_cannot_be_trained_on(files, refused, value, dtype, phrase):
    (values := data.boxes(2))[3, 1] = value
    files[data.COCO][1] = data.feature_row(2, values=values)
    refused(f"{data.COCO}, line 2, picture 2", phrase, feature_dtype=dtype)


def test_box_columns_need_a_size(files, refused):
    files |= data.good("scene graph")
    files[data.LABELS][1] = (2, "[]")
    refused("picture 2: the box columns need the picture's size from `image_h` and `image_w`")


def test_an_unknown_layout(files, refused):
    files[data.COCO] = [(*row, 1) for row in files[data.COCO]]
    refused(f"{data.COCO}, line 1: has 4 columns, which is no known layout")


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        (data.caption("coco_2", " "), "empty text"),
        (("coco_2,coco_2,a bus",), "has 1 column"),
        (("coco_2", "gqa_2", "a"), "differ in dataset"),
        (("image_id", "label_id", "text"), "a corpus has no header"),
        (("coco_2", "coco_3", "a"), "differ in picture"),
        (("coco_2", "coco_qa_1_101", "a"), "differ in picture"),
        (data.caption("coco_IMG_4", "a"), "picture ids cannot contain `_`"),
        (data.caption("COCO_2", "a"), "should start with `coco`"),
        (data.caption("cc_7", "a"), "should be dataset_chunk_picture"),
        (data.caption("cc_.._7", "a"), "cannot be a folder's name"),
        (("coco_2", "coco_2", "a\rcoco_3", "coco_3", "a"), "parted by CR"),
    ],
)
def test_a_bad_corpus_row(files, refused, row, phrase):
    files["corpus.tsv"][1] = row
    refused("corpus.tsv, line 2", phrase)


def test_a_corpus_in_another_encoding(files, refused):
    files["corpus.tsv"] = tsv(data.caption("coco_1", "a"), data.caption("coco_2", "café")).encode("cp1252")
    refused("corpus.tsv, line 2", "not UTF-8")


@pytest.mark.parametrize(("rows", "phrase"), [([], "is empty"), ([data.caption("gqa_1", "a")], '1 of "gqa"')])
def test_a_split_without_rows(files, refused, rows, phrase):
    files["corpus.tsv"] = rows
    refused("keeps no row", phrase)


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("corpus_file", "corpusfile", "no value for `corpus_file`"),
        ("coco_googlecc", "coco_sbu", 'names the dataset "sbu"'),
        ("coco_googlecc", "[coco, googlecc]", "`corpus` should be one piece of text"),
        ("{coco: labels/coco", "{cc: other, coco: labels/coco", "two folders for `googlecc`"),
        ("corpus.tsv", "!!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_wrong_yaml(files, refused, old, new, phrase):
    files["corpus.yaml"] = data.YAML.replace(old, new)
    refused("corpus.yaml", phrase)


@pytest.mark.parametrize(
    ("keys", "phrases"),
    [
        ({"split": {"chunks": [2, 1]}}, ["chunks", "start is after the end"]),
        ({"split": {"data_dir": "nowhere"}}, ["data_dir", "no folder"]),
        ({"max_length": 4}, ["max_length", "5"]),
        ({"augment": {"texta_false_prob": 0.6}}, ["texta_false_prob", "0.5"]),
        ({"augment": {"textb_sample_mode": 3}}, ["textb_sample_mode"]),
        ({"num_contrast_classes": 2}, ["num_contrast_classes"]),
        ({"tokenizer": "FacebookAI/roberta-base"}, ["no [CLS] or [SEP] or [MASK]"]),
    ],
)
def test_a_wrong_recipe(refused, keys, phrases):
    refused(*phrases, **keys)
