"""`stride`. The reference is the tokenizer's own overflow."""

import random
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertForTokenClassification

from tests.support import TINY_MODEL
from tests.test_docs import blocks
from tests.text.data import TINY_BERT, build, jsonl, listed, notes, refusal, tensors, whole
from tests.text.test_answers import decoded_targets
from tests.text.test_hub import BERT, ROBERTA, reference

WORDS = ["The", "woodpecker's", "naïve", "2,000", "a", "unbelievably,", "e-mail.", "goat"]
MRC = {"task": "mrc", "inputs": ["question", "passage"], "target": {"start": "start", "text": "answer_text"}}
OVERFLOW = {"return_overflowing_tokens": True, "padding": True}


@pytest.fixture(scope="module", params=[BERT, ROBERTA, "padding_side", "truncation_side"])
def name(request, tmp_path_factory):
    if "/" in request.param:
        return request.param
    folder = tmp_path_factory.mktemp("left")
    AutoTokenizer.from_pretrained(BERT, **{request.param: "left"}).save_pretrained(folder)
    return str(folder)


def questions(rng, count, words=WORDS):
    rows = []
    for _ in range(count):
        before, answer, after = (rng.choices(words, k=rng.randint(*sizes)) for sizes in ((0, 12), (1, 2), (0, 12)))
        start = sum(len(word) + 1 for word in before)
        row = {"question": "a " * rng.randint(0, 3) + "goat", "passage": " ".join(before + answer + after)}
        rows.append(row | {"start": start, "answer_text": " ".join(answer)})
    return rows


def sentences(rng, count):
    texts = [rng.choices(WORDS, k=rng.randint(1, 20)) for _ in range(count)]
    return [{"text": words, "label": rng.choices("ABC", k=len(words))} for words in texts]


def check_rows(cache, rows, batch, row_of_window):
    assert cache.source_rows("train").tolist() == row_of_window
    assert [cache.trace("train", at)[0]["line"] - 1 for at in range(len(row_of_window))] == row_of_window
    assert listed(cache.encode(rows)) == batch | {"overflow_to_sample_mapping": row_of_window}
    assert list(batch) == list(cache._contents.split("train").batch_keys)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_windows_of_a_passage_equal_the_tokenizers(tmp_path, name, seed, small_parts):
    rng = random.Random(seed)
    rows = questions(rng, 25)
    sizes = {"max_length": rng.randint(18, 30), "stride": 3 * seed}
    inputs, side = (["passage", "question"], 0) if seed == 1 else (["question", "passage"], 1)
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows)}, **MRC | {"inputs": inputs}, tokenizer=name, **sizes)
    texts = [[row[column] for row in rows] for column in inputs]
    truncation = ["only_first", "only_second"][side]
    expected = reference(name)(*texts, truncation=truncation, return_offsets_mapping=True, **sizes, **OVERFLOW)
    batch = whole(cache)
    for key in reference(name).model_input_names:
        assert batch[key] == expected[key]
    check_rows(cache, rows, batch, expected["overflow_to_sample_mapping"])

    answers = []
    for window, number in enumerate(expected["overflow_to_sample_mapping"]):
        row = rows[number]
        tokens = zip(expected["offset_mapping"][window], expected.sequence_ids(window), strict=True)
        assert batch["passage.offsets"][window] == [list(span) if of == side else [0, 0] for span, of in tokens]
        assert cache.batch("train", [window])["passage.text"] == [row["passage"]]
        last_char = row["start"] + len(row["answer_text"]) - 1
        span = [expected.char_to_token(window, at, side) for at in (row["start"], last_char)]
        answers.append("" if None in span else row["answer_text"])
        if None in span:
            span = [expected["attention_mask"][window].index(1)] * 2
        assert [batch["start_positions"][window], batch["end_positions"][window]] == span
    assert decoded_targets(cache, tensors(cache)) == answers


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_windows_of_a_sentence_equal_the_tokenizers(tmp_path, name, seed, small_parts):
    rng = random.Random(seed)
    rows = sentences(rng, 25)
    sizes = {"max_length": 3 * seed + rng.randint(3, 9), "stride": 3 * seed}
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows)}, task="tagging", tokenizer=name, **sizes)
    space = " " if name == ROBERTA else ""
    texts = [[space + word for word in row["text"]] for row in rows]
    expected = reference(name)(
        texts, is_split_into_words=True, truncation=True, return_offsets_mapping=True, **sizes, **OVERFLOW
    )
    batch = whole(cache)
    assert batch["input_ids"] == expected["input_ids"]
    check_rows(cache, rows, batch, expected["overflow_to_sample_mapping"])

    for window, number in enumerate(expected["overflow_to_sample_mapping"]):
        pieces = zip(expected.word_ids(window), expected["offset_mapping"][window], strict=True)
        started = [word if begin == len(space) else None for word, (begin, _) in pieces]
        tags = [-100 if word is None else "ABC".index(rows[number]["label"][word]) for word in started]
        assert batch["labels"][window] == tags
        words = [word for word in started if word is not None]
        assert words[:1] in ([], [batch["first_word"][window]])


def snippet(holding):
    (code,) = [code for _, code in blocks("docs/text.md") if holding in code]
    return code


def test_the_manual_scores_a_split_of_questions(tmp_path):
    rows = questions(random.Random(0), 40, ["a", "goat", "trout", "nuts"])
    files = dict.fromkeys(["train.jsonl", "val.jsonl"], jsonl(*rows))
    splits = {"train": "train.jsonl", "val": "val.jsonl"}
    cache = build(tmp_path, files, **MRC, tokenizer=TINY_BERT, max_length=20, stride=6, splits=splits)

    def model(input_ids, start_positions, end_positions, **_):
        one_hot = torch.eye(input_ids.shape[1])
        return SimpleNamespace(start_logits=one_hot[start_positions], end_logits=one_hot[end_positions])

    names = {"cache": cache, "model": model}
    exec(snippet("exact_match"), names)
    assert len(cache.source_rows("val")) > len(names["best"]) == 40
    assert names["exact_match"] == 1


def test_the_manual_joins_the_tags_of_a_split(tmp_path):
    rows = sentences(random.Random(0), 20)
    keys = {"task": "tagging", "tokenizer": TINY_BERT, "fixed_length": 12, "stride": 4}
    cache = build(tmp_path, {"a.jsonl": jsonl(*rows)}, **keys, splits={"train": "a.jsonl", "val": "a.jsonl"})
    names = {"cache": cache, "model": lambda labels, **_: SimpleNamespace(logits=torch.eye(3)[labels.clamp(min=0)])}
    exec(snippet("by_word"), names)
    assert names["predicted"] == {number: row["label"] for number, row in enumerate(rows)}

    unlabelled = cache.encode([{"text": row["text"]} for row in rows])
    assert unlabelled["word_starts"].equal(tensors(cache)["labels"] >= 0)
    model = BertForTokenClassification(BertConfig(vocab_size=cache.info["vocab_size"], num_labels=3, **TINY_MODEL))
    assert model(**cache.encode(rows)).loss.isfinite()


def test_bad_rows_missing_answers_and_answers_in_no_window(tmp_path, cli):
    def row(question, words, answer):
        return {"question": "a " * question, "passage": "a " * words, "start": 0, "answer_text": "a " * answer}

    rows = [row(1, 8, 0), row(4, 8, 1), row(4, 3, 1), row(1, 8, 7)]
    keys = {"tokenizer": TINY_BERT, "max_length": 10, "stride": 3, "unanswerable": True, "max_bad_rows": 0.25}
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows), "predict.jsonl": jsonl(row(1, 8, 0))}, **MRC, **keys)
    assert "leaves the passage 3 tokens a window" in cache.rejects["cause"][0]
    assert cache.source_rows("train").tolist() == [0, 0, 2, 3, 3]
    assert whole(cache)["start_positions"] == [0, 0, 6, 0, 0]
    assert whole(cache, "predict")["passage.text"] == [" ".join("a" * 8)] * 2
    assert "no window holds the whole answer to 1 question" in notes(cache)
    assert "line 4" in cli(f"show {cache.path} --sample 4")
    cli(f"report {cache.path}")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tokenizer": "words"}, "`stride` needs a Hugging Face `tokenizer`"),
        ({"task": "classification"}, "`stride` does not apply"),
        ({"inputs": {"a": "text", "b": "text"}}, "`stride` takes one input"),
        ({"max_length": 6}, "less than the 4 tokens"),
        ({"max_length": 3002, "stride": 2999}, "line 2: makes 3,001 windows, past the limit"),
        ({"max_length": 10, "labels": ["O"]}, 'line 2: the label "X"'),
    ],
)
def test_refusals(tmp_path, keys, message):
    rows = [("text", "label"), ("a " * 6000, "O " * 5999 + "X")]
    assert message in refusal(tmp_path, rows, **{"task": "tagging", "tokenizer": TINY_BERT, "stride": 4} | keys)
