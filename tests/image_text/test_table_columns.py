"""`classification` from tables, and naming the columns of any table."""

import pytest

import batchmill
from tests.image_text import data
from tests.tables.arrow_files import class_label, parquet_of, with_features

TASK = "classification"
PHOTOS = {f"{name}.jpg": data.photo(seed) for seed, name in enumerate("abc")}
TRAIN = {"train": {"annotations": "t.csv"}}


def csv(*labels, header="image,label"):
    return f"{header}\n" + "".join(f"{name},{label}\n" for name, label in zip(PHOTOS, labels, strict=False))


def named_ids(ids, names):
    table = {"image": list(PHOTOS)[: len(ids)], "label": ids}
    return parquet_of(with_features(table, {"label": class_label(*names)}))


def built(root, **tables):
    """Each key is a split, and its value a CSV's text or a Parquet file's bytes."""
    names = {split: f"{split}.csv" if isinstance(table, str) else f"{split}.parquet" for split, table in tables.items()}
    files = PHOTOS | {names[split]: table for split, table in tables.items()}
    return data.build(root, files, TASK, {split: {"annotations": name} for split, name in names.items()})


def labels(cache):
    return {split: data.whole(cache, split).get("label") for split in cache.splits}


def test_labels_go_by_value_and_may_be_missing_outside_train(tmp_path):
    cache = built(
        tmp_path,
        train=csv(10, "2.0", "[2]"),
        val=csv("", -1, 10),
        test=csv(-100),
        blank=csv(""),
        predict="image\na.jpg",
    )
    assert cache.info["labels"] == ["2", "10"]
    assert labels(cache) == {"train": [1, 0, 0], "val": [-100, -100, 1], "test": [-100], "blank": None, "predict": None}
    assert [origin.get("line") for origin in cache.trace("train", 1)] == [3, None]


def test_minus_one_can_be_a_class(tmp_path):
    cache = built(tmp_path, train=csv(1, -1), val=csv(-1, 1), test=csv(-1, -1))
    assert labels(cache) == {"train": [1, 0], "val": [0, 1], "test": [-100, -100]}
    assert "-1 is a class" in data.notes(cache)


def test_a_class_label_keeps_its_names_and_ids(tmp_path):
    train, other = named_ids([2, 0], ["dog", "ant", "cat"]), named_ids([0, -1], ["cat", "dog"])
    cache = built(tmp_path, train=train, val=csv("cat", 1), test=other)
    assert cache.info["labels"] == ["dog", "ant", "cat"]
    assert labels(cache) == {"train": [2, 0], "val": [2, 1], "test": [2, -100]}
    assert built(tmp_path, train=named_ids([0, 1], ["crane", "crane"])).info["labels"] == ["0", "1"]


def test_tables_and_folders_mix(tmp_path):
    files = PHOTOS | {"t.csv": csv("dog", "cat"), "val/dog/1.jpg": data.photo(5)}
    assert labels(data.build(tmp_path, files, TASK, TRAIN | {"val": {"images": "val"}})) == {
        "train": [1, 0],
        "val": [1],
    }


@pytest.mark.parametrize("task", [TASK, "captioning", "retrieval"])
def test_the_columns_name_changes_neither_the_holdout_nor_the_digest(tmp_path, task):
    rows = [(f"{n}.jpg", ["red", "green"][n % 2]) for n in range(12)]
    photos = {name: data.photo(seed) for seed, (name, _) in enumerate(rows)}
    usual = "label" if task == TASK else "text"

    def digest(name, columns, **keys):
        table = data.jsonl(*(dict(zip(columns, row, strict=True)) for row in rows))
        if name.endswith("csv"):
            table = "\n".join(map(keys.get("delimiter", ",").join, [columns, *rows]))
        splits = {"train": {"annotations": name}, "val": {"from": "train", "fraction": 0.4}}
        return data.build(tmp_path, photos | {name: table}, task, splits, **keys).digest

    named = (
        {"inputs": {"image": "p", "caption": "q"}} if task == "retrieval" else {"inputs": {"image": "p"}, "target": "q"}
    )
    expected = digest("t.csv", ["image", usual])
    assert digest("t.csv", ["file_name", usual]) == digest("t.jsonl", ["file_name", usual]) == expected
    assert digest("t.csv", ["p", "q"], delimiter=":", **named) == expected


def test_image_wins_over_file_name(tmp_path):
    assert len(labels(built(tmp_path, train="file_name,image,label\ngone.jpg,a.jpg,cat\n"))["train"]) == 1


@pytest.mark.parametrize(
    ("tables", "phrase"),
    [
        ({"train": csv("cat", "")}, "train.csv, line 3 (b.jpg): `label` has no label"),
        ({"train": named_ids([0, -1], ["cat"])}, "`label` has no label"),
        ({"train": named_ids([0, 1], ["cat"])}, "the ids of its ClassLabel go from 0 to 0"),
        ({"train": csv("cat"), "val": csv("cow")}, 'val.csv, line 2 (a.jpg): `label` is "cow", which is not among'),
        ({"train": csv("\"['a', 'b']\"")}, "is a list of 2 labels"),
        ({"train": csv("cat", header="image,breed")}, "Name the column of labels in `target`"),
        ({"train": csv("cat", header="path,label")}, "`image`"),
        ({"train": named_ids([0], ["5", "0"]), "val": csv(0)}, "could be a ClassLabel's id or its name"),
    ],
)
def test_a_wrong_table(tmp_path, tables, phrase):
    with pytest.raises(batchmill.InputError) as error:
        built(tmp_path, **tables)
    assert phrase in str(error.value)


@pytest.mark.parametrize(
    ("task", "splits", "keys", "phrase"),
    [
        (TASK, {"train": {"images": "."}}, {"target": "x"}, "`target` applies to tables"),
        (TASK, TRAIN, {"inputs": {"caption": "x"}}, 'has no "caption"'),
        (TASK, TRAIN, {"target": "Image"}, "cannot hold both"),
        ("retrieval", TRAIN, {"target": "x"}, "`target` does not apply to retrieval"),
        ("captioning", TRAIN, {"target": "x", "inputs": {"caption": "y"}}, "keep one"),
        ("imagenet", {"train": {"images": "."}}, {"delimiter": ";"}, "does not apply to imagenet"),
    ],
)
def test_a_key_without_effect(tmp_path, task, splits, keys, phrase):
    assert phrase in data.refusal(tmp_path, PHOTOS | {"t.csv": csv("cat")}, task, splits, **keys)
