"""Labels as people store them: by name or id, withheld, respelled, or in lists."""

import json

import pytest
import torch

from tests.tables.arrow_files import class_label, parquet_of, with_features
from tests.text.data import TINY_BERT, bad_lines, build, jsonl, notes, refusal, tensors, tsv, whole

TOPICS = ["sea", "air", "land", "space"]


def saved_by_datasets(features, **columns):
    """The metadata is what `Dataset.to_parquet` writes."""
    columns.setdefault("text", ["a goat"] * len(next(iter(columns.values()))))
    return parquet_of(with_features(columns, features))


def topics(*ids, names=TOPICS):
    return saved_by_datasets({"label": class_label(*names)}, label=list(ids))


def labelled(*labels):
    return tsv(("text", "label"), *(("a goat", label) for label in labels))


def labels_of(cache, split="train"):
    return whole(cache, split)["label"]


def test_a_class_label_gives_the_names_and_the_ids(tmp_path):
    cache = build(tmp_path, {"train.parquet": topics(3, 0, 2), "dev.parquet": topics(1, -1)})
    assert (cache.info["labels"], cache.info["num_labels"]) == (TOPICS, 4)
    assert (labels_of(cache), labels_of(cache, "dev")) == ([3, 0, 2], [1, -100])
    assert cache.decode(labels_of(cache, "dev")) == ["air", None]
    assert 'split `train` has no sample of the class "air"' in notes(cache)
    new = cache.encode([{"text": "a", "label": label} for label in (2, "space", -1)])
    assert new["label"].tolist() == [2, 3, -100]


@pytest.mark.parametrize(
    ("keys", "labels", "ids"),
    [
        ({"labels": TOPICS[::-1]}, TOPICS[::-1], [0, 3, 3]),
        ({"labels": [3, 0]}, ["3", "0"], [0, 1, 1]),
        ({"label_order": "frequency"}, ["sea", "space"], [1, 0, 0]),
        ({"vocab": "old.json"}, ["0", "3"], [1, 0, 0]),
    ],
)
def test_a_recipes_own_order_wins_over_a_class_label(tmp_path, keys, labels, ids):
    old = json.dumps({"word": ["<pad>", "<start>", "<eos>", "<unk>"], "labels": ["0", "3"]})
    cache = build(tmp_path, {"train.parquet": topics(3, 0, 0), "old.json": old}, **keys)
    assert (cache.info["labels"], labels_of(cache)) == (labels, ids)


def test_other_files_meet_a_class_label_by_name_or_id(tmp_path):
    files = {
        "train.parquet": topics(0, 1, 2, 3),
        "dev.parquet": topics(0, 1, 2, names=["land", "sea", "ice"]),
        "predict.tsv": labelled("air", 2, "3.0", ""),
    }
    cache = build(tmp_path, files)
    assert cache.info["labels"] == [*TOPICS, "ice"]
    assert (labels_of(cache, "dev"), labels_of(cache, "predict")) == ([2, 0, 4], [1, 2, 3, -100])
    assert "matched by name" in notes(cache)


def test_names_that_are_numbers_are_never_taken_for_ids_by_guess(tmp_path):
    files = {"train.parquet": topics(0, 1, 2, names=["1", "2", "3"]), "dev.tsv": labelled(1, 2)}
    assert "dev.tsv: a number in `label` could be a ClassLabel's id or its name" in refusal(tmp_path, files)
    assert labels_of(build(tmp_path, files, labels=[1, 2, 3]), "dev") == [0, 1]
    assert labels_of(build(tmp_path, files, labels=[0, 1, 2]), "dev") == [1, 2]


def test_an_id_that_the_class_label_lacks_is_a_bad_row(tmp_path):
    said = refusal(tmp_path, {"train.parquet": topics(0, 4)})
    assert "record 2: `label` is 4, and the ids of its ClassLabel go from 0 to 3" in said


def test_metadata_that_outlived_its_column_is_ignored(tmp_path):
    assert build(tmp_path, {"train.parquet": topics("y", "x")}).info["labels"] == ["x", "y"]


def test_targets_with_different_names_keep_their_ids(tmp_path):
    features = {"topic": class_label(*TOPICS), "true": class_label("no", "yes")}
    table = saved_by_datasets(features, topic=[3, 2], true=[1, 0])
    cache = build(tmp_path, {"train.parquet": table}, target=["topic", "true"])
    assert (whole(cache)["topic"], whole(cache)["true"], cache.info["labels"]) == ([3, 2], [1, 0], list("0123"))
    assert "the labels are their ids" in notes(cache)


@pytest.mark.parametrize("form", ["Sequence", "List", None])
def test_tags_of_a_class_label(tmp_path, form):
    tags = class_label("O", "PER", "LOC")
    features = {"label": {"feature": tags, "_type": form} if form else [tags]}
    files = {
        "train.parquet": saved_by_datasets(features, text=[["a", "goat"]], label=[[0, 2]]),
        "dev.parquet": saved_by_datasets(features, text=[["a", "woodpecker"]], label=[[-1, -1]]),
    }
    cache = build(tmp_path, files, task="tagging", tokenizer=TINY_BERT)
    assert (cache.info["labels"], whole(cache)["labels"]) == (["O", "PER", "LOC"], [[-100, 0, 2, -100]])
    hidden = tensors(cache, "dev")
    assert hidden["labels"].unique().tolist() == [-100]
    assert cache.decode(torch.ones_like(hidden["labels"]), hidden) == [["PER", "PER"]]


@pytest.mark.parametrize("hidden", [labelled(-1, -1), labelled("-1.0", " -1"), labelled(-100, -100)])
def test_a_split_of_only_minus_one_has_no_labels(tmp_path, hidden):
    cache = build(tmp_path, {"train.tsv": labelled(0, 1), "dev.tsv": hidden})
    assert (cache.info["labels"], labels_of(cache), labels_of(cache, "dev")) == (["0", "1"], [0, 1], [-100, -100])
    assert "split `dev`: a label is missing, and so is -100, in 2 samples" in notes(cache)


def test_elsewhere_minus_one_is_a_class(tmp_path):
    files = {"train.tsv": labelled(-1, 1), "dev.tsv": labelled(-1, 1)}
    cache = build(tmp_path, files)
    assert (labels_of(cache), labels_of(cache, "dev")) == ([0, 1], [0, 1])
    assert "-1 is a class" in notes(cache)
    listed = build(tmp_path, files | {"dev.tsv": labelled(-1)}, labels=[-1, 1])
    assert (labels_of(listed, "dev"), notes(listed)) == ([0], "")


def test_a_split_taken_from_train_keeps_its_minus_ones(tmp_path):
    rows = tsv(("text", "label"), *((f"row {number}", -1) for number in range(30)))
    cache = build(tmp_path, {"a.tsv": rows}, splits={"train": "a.tsv", "dev": {"from": "train", "fraction": 0.5}})
    assert set(labels_of(cache, "dev")) == {0}


def test_an_unlabelled_row_is_bad_in_train_and_ignored_elsewhere(tmp_path):
    files = {"train.tsv": labelled("a", "?", "b", -100, "9.0"), "dev.tsv": labelled("?", "", "b")}
    keys = {"unlabelled": ["?", "", 9]}
    assert 'line 3: `label` is "?", which means no label' in refusal(tmp_path, files, **keys)
    cache = build(tmp_path, files, **keys, max_bad_rows=0.6)
    assert (cache.info["labels"], bad_lines(cache), labels_of(cache, "dev")) == (["a", "b"], [3, 5, 6], [-100, -100, 1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": [0, -100]}, "never a class"),
        ({"labels": ["a"], "unlabelled": "a"}, 'both have "a"'),
        ({"task": "regression", "unlabelled": [-1]}, "`unlabelled` does not apply"),
        ({"unlabelled": [[1]]}, "should be a list of values"),
    ],
)
def test_keys_that_contradict(tmp_path, keys, message):
    assert message in refusal(tmp_path, {"train.tsv": labelled(0)}, **keys)


def test_single_tags_may_be_missing_even_in_train(tmp_path):
    rows = jsonl({"text": ["a", "woodpecker", "goat"], "label": [0, -100, 1]})
    by_word = build(tmp_path, {"train.jsonl": rows}, task="tagging")
    assert (by_word.info["labels"][1:-2], labels_of(by_word)) == (["0", "1"], [[1, -100, 2]])
    cache = build(tmp_path, {"train.jsonl": rows}, task="tagging", tokenizer=TINY_BERT)
    for batch in (tensors(cache), cache.encode([json.loads(rows)])):
        assert cache.decode(batch["labels"], batch) == [["0", None, "1"]]


@pytest.mark.parametrize("task", ["classification", "regression", "tagging"])
def test_a_wholly_empty_target_column_is_no_target(tmp_path, task):
    empty = "text,label\ngoat,\ntrout, \n"
    cache = build(tmp_path, {"train.csv": "text,label\na,1\n", "dev.csv": empty, "predict.csv": empty}, task=task)
    assert list(whole(cache, "dev")) == list(whole(cache, "predict")) == ["text.word", "text.length"]
    assert "split `dev` has no targets: the column `label` is empty in every row" in notes(cache)
    assert "label" not in cache.encode([{"text": "a", "label": ""}])
    assert "the target `label` is empty" in refusal(tmp_path, {"train.csv": empty}, task=task)


def test_withheld_numbers_get_a_note(tmp_path):
    cache = build(tmp_path, {"train.tsv": labelled(0.5), "dev.tsv": labelled("-1.0", -1)}, task="regression")
    assert "split `dev`: every target is -1" in notes(cache)


@pytest.mark.parametrize(("plain", "other"), [((0, 1), ("0.0", "1.00")), (("false", "true"), ("False", "True"))])
def test_two_spellings_of_a_value_are_one_label(tmp_path, plain, other):
    files = {"train.tsv": labelled(*other), "dev.tsv": labelled(*plain)}
    for keys in ({}, {"labels": list(plain)}, {"label_order": "frequency"}):
        cache = build(tmp_path, files, **keys)
        assert (cache.info["labels"], labels_of(cache), labels_of(cache, "dev")) == ([*map(str, plain)], [0, 1], [0, 1])
    assert f'"{other[0]}" is read as the label "{plain[0]}"' in notes(cache)
    assert build(tmp_path, {"train.tsv": labelled(*other)}).info["labels"] == list(other)


def test_spellings_stay_apart_where_they_may_differ_in_meaning(tmp_path):
    assert build(tmp_path, {"train.tsv": labelled("1.1", "1.10", "01", 1)}).info["num_labels"] == 4
    assert labels_of(build(tmp_path, {"train.tsv": labelled("1.0", 1)}, labels=["1", "1.0"])) == [1, 0]


def test_a_list_of_one_is_its_value(tmp_path):
    rows = jsonl({"text": "a", "label": ["2"]}, {"text": "b", "label": [1]})
    for files in ({"train.jsonl": rows}, {"train.tsv": labelled("['2']", "[1]")}):
        assert labels_of(build(tmp_path, files)) == [1, 0]
        assert labels_of(build(tmp_path, files, task="regression")) == [2, 1]


def test_a_printed_list_of_several_is_no_label_unless_it_is_listed(tmp_path):
    files = {"train.tsv": labelled("[0, 10]", "[10, 20]")}
    assert "`label` is a list, not one value" in refusal(tmp_path, files)
    assert labels_of(build(tmp_path, files, labels=["[10, 20]", "[0, 10]"])) == [1, 0]


def test_several_targets_share_the_labels_of_all(tmp_path):
    rows = [("text", "x", "y"), ("a", "c", "a"), ("b", "b", "a"), ("c", "c", "a")]
    assert build(tmp_path, rows, target=["x", "y"]).info["labels"] == ["a", "b", "c"]
    assert build(tmp_path, rows, target=["x", "y"], label_order="frequency").info["labels"] == ["c", "b", "a"]
    assert "Correct it in `y`" in refusal(tmp_path, rows, target=["x", "y"], labels=["b", "c"])


@pytest.mark.parametrize(
    ("train", "dev", "note"),
    [
        ([1, 2, 5], [1], "whole numbers, and are renumbered: 1 has the id 0"),
        (["a", "a"], ["a"], 'only one class, "a"'),
        ([f"id {number}" for number in range(9)] + ["id 0"], ["id 0"], "9 classes in 10 samples"),
        (["a", "b"], ["c", "d"], 'no sample of 2 classes: "c", "d"'),
        ([0, 1, 2] * 2, [1], ""),
    ],
)
def test_a_label_set_that_looks_wrong_gets_a_note(tmp_path, train, dev, note):
    said = notes(build(tmp_path, {"train.tsv": labelled(*train), "dev.tsv": labelled(*dev)}))
    assert note in said
    assert len(said.splitlines()) == len(note.splitlines())


def test_the_report_and_a_sample_show_a_missing_label(tmp_path, cli):
    build(tmp_path, {"train.tsv": labelled(0, 1), "dev.tsv": labelled(-1)})
    assert "(no label)" in cli("show out/data --split dev --sample 0")
    cli("report out/data")
    assert "(no label)" in (tmp_path / "data.html").read_text()


@pytest.mark.parametrize(
    ("labels", "stray"),
    [
        (["pos", "neg", "NA"], "NA"),
        (["0", "1", "#DIV/0!"], "#DIV/0!"),
        (["0", "1", "?"], "?"),
        (["cat", "dog", "none"], None),
        (["cat", "dog", "7"], None),
    ],
)
def test_a_class_that_looks_like_a_missing_value_gets_a_note(tmp_path, labels, stray):
    cache = build(tmp_path, [("text", "label"), *(("a", label) for label in labels)])
    expected = f'"{stray}" is a class; if it means that a row has no label, name it in `unlabelled`' if stray else ""
    assert notes(cache) == expected
