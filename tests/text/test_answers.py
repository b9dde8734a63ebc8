"""The ways to write an mrc answer."""

import pandas
import pytest
import torch
from transformers import AutoTokenizer

import batchmill
from tests.text.data import TINY_BERT, build, jsonl, listed, notes, refusal, tensors, whole

PASSAGE = " A goat met 12 trout and a goat"
BY_TEXT = {"task": "mrc", "inputs": ["question", "passage"], "target": {"start": "start", "text": "answer"}}
BY_END = BY_TEXT | {"target": ["start", "end", "answer"]}
either_tokenizer = pytest.mark.parametrize("tokenizer", ["words", TINY_BERT], ids=["words", "hub"])


def row(start, answer, **more):
    return {"question": "what", "passage": PASSAGE, "start": start, "answer": answer, **more}


def train(*rows):
    return {"train.jsonl": jsonl(*rows)}


def decoded_targets(cache, batch):
    """What a model that is always right would answer."""
    width = batch["passage.offsets"].shape[1]
    return cache.decode([torch.eye(width)[batch[key]] for key in ("start_positions", "end_positions")], batch)


@either_tokenizer
def test_a_start_and_a_text_give_the_span_that_two_offsets_give(tmp_path, tokenizer):
    rows = [row(27, "goat", end=31), row(12, 12, end=14), row(14, " trout ", end=20), row(1, "A goat", end=7)]
    keys = {"tokenizer": tokenizer, "lowercase": True}
    cache = build(tmp_path, train(*rows), **BY_TEXT, **keys)
    batch = tensors(cache)
    assert decoded_targets(cache, batch) == ["goat", "12", "trout", "a goat"]
    assert batch["answer"] == ["goat", "12", "trout", "A goat"]
    assert list(batch) == list(cache._contents.split("train").batch_keys)
    assert listed(batchmill.open(cache.path).encode(rows)) == listed(batch)
    assert list(listed(batch).values()) == list(whole(build(tmp_path, train(*rows), **BY_END, **keys)).values())


def test_the_first_of_several_answers_counts_in_any_format(tmp_path):
    frame = pandas.DataFrame([row([15, 3], ["trout", "goat"]), row([3], ["goat"])])
    digest = build(tmp_path, train(row(15, "trout"), row(3, "goat")), **BY_TEXT).digest
    for name, content in (
        ("train.jsonl", frame.to_json(orient="records", lines=True)),
        ("train.csv", frame.to_csv(index=False)),
        ("train.parquet", frame.to_parquet()),
    ):
        assert build(tmp_path, {name: content}, **BY_TEXT).digest == digest


@pytest.mark.parametrize(
    ("start", "answer", "cause"),
    [
        (26, "goat", 'is "goat", but at `start` 26 the passage has " goa"; the text stands at 27'),
        (4, "goat", "the text stands at 3"),
        (3, "Goat", "the text is nowhere in it"),
        (-4, "goat", "`start` is -4, which is outside the passage of 31 characters"),
        ("x", "goat", "no character offset"),
        (3, [], "the target `answer` is empty"),
        ([], ["goat"], "the target `start` is empty"),
    ],
)
def test_a_text_that_is_not_at_its_offset_is_a_bad_row(tmp_path, start, answer, cause):
    cache = build(tmp_path, train(row(3, "goat"), row(start, answer)), **BY_TEXT, max_bad_rows=0.5)
    assert cache.rejects["line"].tolist() == [2]
    assert cause in cache.rejects["cause"][0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": ["start", "answer"]}, 'set `target = { start = "start", text = "answer" }`'),
        ({"target": {"start": "start", "end": "end"}}, "should name just two columns"),
        ({"target": {"start": "start", "text": "start"}}, "twice"),
        ({"target": {"start": "start", "text": "end_positions"}}, "the name of another batch key"),
        ({"task": "classification"}, 'is for `task = "mrc"`'),
    ],
)
def test_a_target_of_the_wrong_form(tmp_path, keys, message):
    assert message in refusal(tmp_path, train(row(3, "goat")), **BY_TEXT | keys)


ABSENT = [
    row(-1, "", end=-1),
    row(0, "", end=0),
    row(None, None, end=None),
    row("", " ", end=""),
    row([], [], end=[]),
    row([-1], [""], end=[-1]),
    row("-1.0", None, end="-1.0"),
]
every_form = pytest.mark.parametrize("keys", [BY_TEXT, BY_END, BY_TEXT | {"target": ["start", "end"]}])


@every_form
@either_tokenizer
def test_a_missing_answer_points_at_the_first_token(tmp_path, tokenizer, keys):
    rows = [row(1, "A", end=2), *ABSENT]
    cache = build(tmp_path, train(*rows), **keys, tokenizer=tokenizer, unanswerable=True)
    batch = tensors(cache)
    start, end = (batch.get(f"{side}_positions", batch.get(side)) for side in ("start", "end"))
    assert start[1:].tolist() == end[1:].tolist() == [0] * 7
    assert decoded_targets(cache, batch | {"start_positions": start, "end_positions": end}) == ["A", *[""] * 7]
    assert listed(cache.encode(rows)) == listed(batch)
    assert "there is no answer to 7 questions" in notes(cache)


@every_form
def test_without_the_key_a_missing_answer_names_it(tmp_path, keys):
    cache = build(tmp_path, train(row(1, "A", end=2), *ABSENT), **keys, max_bad_rows=0.9)
    assert cache.rejects["cause"].str.endswith("set `unanswerable = true`").tolist() == [True] * 7


@pytest.mark.parametrize("keys", [BY_TEXT, BY_END])
def test_half_an_answer_is_still_a_bad_row(tmp_path, keys):
    rows = [row(1, "A", end=2), row(-1, "goat", end=-1), row(3, "", end=7), row(None, "goat", end=7)]
    cache = build(tmp_path, train(*rows), **keys, unanswerable=True, max_bad_rows=0.9)
    assert cache.rejects["line"].tolist() == [2, 3, 4]


def test_empty_targets_count_except_for_prediction(tmp_path):
    files = dict.fromkeys(["train.jsonl", "dev.jsonl", "predict.jsonl"], jsonl(row([], [])))
    cache = build(tmp_path, files, **BY_TEXT, unanswerable=True)
    assert whole(cache, "dev")["start_positions"] == cache.encode([row([], [])])["start_positions"].tolist() == [0]
    assert "start_positions" not in whole(cache, "predict")
    assert "start_positions" not in cache.encode([{"question": "what", "passage": PASSAGE}])


def test_the_first_token_follows_padding_on_the_left(tmp_path):
    AutoTokenizer.from_pretrained(TINY_BERT, padding_side="left").save_pretrained(tmp_path / "left")
    rows = train(row(3, "goat"), row(-1, "") | {"passage": "a goat"})
    cache = build(tmp_path, rows, **BY_TEXT, tokenizer=tmp_path / "left", unanswerable=True)
    batch = tensors(cache)
    assert batch["input_ids"][1, batch["start_positions"][1]] == cache.tokenizer.cls_token_id
    assert decoded_targets(cache, batch) == ["goat", ""]


def test_the_first_token_is_never_one_of_the_passage(tmp_path):
    rows = train(row(3, "goat"), row(1, "A") | {"question": ""})
    keys = BY_TEXT | {"unanswerable": True}
    assert "`add_start_end = false`" in refusal(tmp_path, rows, **keys, add_start_end=False)
    keys["tokenizer"] = "openai-community/gpt2"
    assert "line 2: `question` has no token" in refusal(tmp_path, rows, **keys)
    assert "List the question first" in refusal(tmp_path, rows, **keys | {"inputs": ["passage", "question"]})
    assert "`unanswerable` does not apply" in refusal(tmp_path, rows, unanswerable=True)
