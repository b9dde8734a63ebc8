"""Any number of labels for a row."""

import pandas
import pyarrow
import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

import batchmill
from batchmill.report.survey import survey
from tests.support import TINY_MODEL
from tests.tables.arrow_files import class_label, parquet_of, with_features
from tests.text.data import TINY_BERT, build, jsonl, listed, notes, refusal, tensors, tsv, whole

TEXTS = ["a hungry goat", "trout", "a trout", "goat"]
SETS = [["land", "food"], [], ["water"], ["land"]]
FLAGS = [[1, 1, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0]]  # food, land, water
DECODED = [sorted(labels) for labels in SETS]
TASK = {"task": "multi_label"}
COLUMNS = TASK | {"target": ["food", "land", "water"]}


def rows_of(cells):
    return [{"text": text, "label": cell} for text, cell in zip(TEXTS, cells, strict=False)]


def train(cells):
    return {"train.jsonl": jsonl(*rows_of(cells))}


def test_every_way_to_list_labels_gives_the_same_cache(tmp_path, torch_only):
    cache = build(tmp_path, train(SETS), **TASK)
    batch = tensors(cache)
    assert cache.info["labels"] == ["food", "land", "water"]
    assert (batch["label"].dtype, batch["label"].tolist()) == (torch.float32, FLAGS)
    assert cache._contents.split("train").batch_keys["label"] == "float32 [B, 3]"
    assert "all zeros, in 1 sample" in notes(cache)
    frame = pandas.DataFrame(rows_of(SETS))
    for files, keys in (
        ({"train.csv": frame.to_csv(index=False)}, {}),
        ({"train.parquet": frame.to_parquet()}, {}),
        (train(["['land', 'food']", None, "water", "land"]), {}),
        (train(["land, food,land,", "", "water", " land "]), {"label_separator": ","}),
        (train(["land  food", "none", "water", "land"]), {"label_separator": " ", "unlabelled": ["none"]}),
    ):
        assert build(tmp_path, files, **TASK, **keys).digest == cache.digest
    for _ in range(2):
        assert listed(cache.encode(frame)) == listed(batch)
        assert cache.batch("train", [1])["label"].tolist() == cache.encode(frame[1:2])["label"].tolist() == [[0, 0, 0]]
        torch_only()
    assert "label" not in cache.encode([{"text": "goat"}])


def test_columns_of_0_and_1_are_labels_in_their_order(tmp_path):
    header = ("text", "food", "land", "water")
    files = {
        "train.tsv": tsv(header, ("a", 1, "1.0", 0), ("b", "False", "TRUE", 0), ("c", 0, 0, 0)),
        "dev.tsv": tsv(header, ("a", -1, -1, -1)),
        "predict.tsv": tsv(header, ("a", "", "", "")),
    }
    cache = build(tmp_path, files, **TASK, target=["water", "food", "land"])
    assert cache.info["labels"] == ["water", "food", "land"]
    assert whole(cache)["labels"] == [[0, 1, 1], [0, 0, 1], [0, 0, 0]]
    assert cache.encode([{"text": "a", "food": True, "land": 0, "water": 1}])["labels"].tolist() == [[1, 1, 0]]
    assert "labels" not in whole(cache, "dev") | whole(cache, "predict")
    assert "`water` is -1 in every row" in notes(cache)
    assert 'no sample of the class "water"' in notes(cache)
    assert 'line 2: `land` is "2"' in refusal(tmp_path, [header, ("a", 1, 2, 0)], **COLUMNS)
    assert "`land` is empty" in refusal(tmp_path, [header, ("a", 1, "", 0)], **COLUMNS)
    assert whole(build(tmp_path, [header, ("a", 1, "", 0)], **COLUMNS, unlabelled=[""]))["labels"] == [[1, 0, 0]]


def test_a_list_of_class_labels_keeps_its_names(tmp_path):
    names = ["water", "land", "air"]
    features = {"label": {"feature": class_label(*names), "_type": "Sequence"}}
    table = with_features(pyarrow.Table.from_pylist(rows_of([[1, 0], []])), features)
    cache = build(tmp_path, {"train.parquet": parquet_of(table)}, **TASK)
    assert cache.info["labels"] == names
    assert whole(cache)["label"] == cache.encode(rows_of([[1, 0], []]))["label"].tolist() == [[1, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_batch_goes_straight_into_a_model(tmp_path, side):
    AutoTokenizer.from_pretrained(TINY_BERT, padding_side=side).save_pretrained(tmp_path / "tokenizer")
    cache = build(tmp_path, train(SETS), **TASK, tokenizer=tmp_path / "tokenizer")
    batch = tensors(cache)
    assert batch["labels"].tolist() == FLAGS
    head = {"num_labels": cache.info["num_labels"], "problem_type": "multi_label_classification"}
    output = BertForSequenceClassification(BertConfig(vocab_size=cache.info["vocab_size"], **head, **TINY_MODEL))(
        **batch
    )
    assert output.loss == torch.nn.functional.binary_cross_entropy_with_logits(output.logits, batch["labels"])


def test_decoding_showing_and_counting(tmp_path, cli):
    cache = build(tmp_path, train(SETS) | {"dev.jsonl": jsonl(*rows_of([[]]))}, **TASK)
    flags = tensors(cache)["label"]
    assert cache.decode(flags) == cache.decode(flags - 0.7) == cache.decode(flags > 0.5) == DECODED
    with pytest.warns(UserWarning, match="probabilities > 0.5") as warned:
        cache.decode((flags - 0.5).sigmoid())
    assert warned[0].filename == __file__
    with pytest.raises(batchmill.InputError, match=r"\[B, 3\], not \[2\]"):
        cache.decode([0, 1])
    assert whole(cache, "dev")["label"] == [[0, 0, 0]]
    assert "food, land" in cli(f"show {cache.path} --sample 0")
    assert "(no label)" in cli(f"show {cache.path} --sample 1")
    assert survey(cache._contents).tallies["train"].labels == {0: 1, 1: 2, 2: 1}
    cli(f"report {cache.path}")


def test_labels_that_seem_joined_get_a_note(tmp_path):
    assert '"land food" is one label' in notes(build(tmp_path, train(["land food", "land", "food"]), **TASK))


@pytest.mark.parametrize(
    ("cell", "keys", "message"),
    [
        ("land;food", {}, 'line 1: `label` is "land;food", which may be several labels; set `label_separator = ";"`'),
        ("[land, food]", {"label_separator": ","}, "not a whole, flat list"),
        ("('land', 'food')", {"label_separator": ","}, "not a whole, flat list"),
        ([0, 1, 0], {}, "looks like a 0 or 1 for each label"),
        ([-100], {}, "withheld"),
        ([], {}, "no row has a label in `label`"),
        (["land", "air"], {"labels": ["land"]}, 'line 1: the label "air" is not among the labels'),
        ("a", COLUMNS | {"labels": ["a"]}, "`labels` does not apply to several columns"),
        ("a", {"task": "classification", "label_separator": ","}, "`label_separator` does not apply"),
    ],
)
def test_refusals(tmp_path, cell, keys, message):
    assert message in refusal(tmp_path, train([cell]), **TASK | keys)
