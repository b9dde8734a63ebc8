"""The forms of a row, the formats of a table, and the keys that choose targets and lengths."""

import csv
import json

import pyarrow
import pytest
from pyarrow import parquet

import batchmill
from batchmill.api.drafting import draft_recipe
from tests.chat.data import (
    ANSWER,
    ANSWER_MORE,
    ASK,
    ASK_MORE,
    BARN,
    HIVE,
    TWO_TURNS,
    build,
    expected_ids,
    ids,
    refusal,
    said,
    targets,
    write,
)
from tests.text.data import notes

QUESTION, REPLY = ASK["content"], ANSWER["content"]
FORMS = [
    {"messages": [ASK, ANSWER], "prompt": "unused"},
    {"conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": REPLY}]},
    {"prompt": QUESTION, "completion": REPLY},
    {"prompt": [ASK], "completion": [ANSWER]},
    {"instruction": QUESTION, "input": "", "output": REPLY},
]


def test_every_form_gives_the_same_sample(tmp_path):
    cache = build(tmp_path, FORMS)
    assert ids(cache) == [expected_ids(cache, [ASK, ANSWER])] * len(FORMS)
    assert targets(cache) == [[BARN]] * len(FORMS)


def test_inputs_names_other_columns(tmp_path):
    rows = [{"input": QUESTION, "a": REPLY, "messages": "unused"}]
    assert targets(build(tmp_path, rows, inputs={"prompt": "input", "completion": "a"})) == [[BARN]]
    assert "needs the columns `messages`; or" in refusal(tmp_path, [{"q": QUESTION}])
    (tmp_path / "data" / "train.csv").write_text("q,a\nWhere?,Here.\n")
    assert "no column `messages`" in refusal(tmp_path, None, file="train.csv")


def test_the_turns_of_a_prompt_are_no_targets_and_json_in_a_text_stays(tmp_path):
    history = {"instruction": "And", "input": "you?", "output": "Hi", "system": "Hush.", "history": [[QUESTION, REPLY]]}
    cache = build(tmp_path, [{"prompt": TWO_TURNS[:3], "completion": '[{"b":null,"a":1}]'}, history])
    assert targets(cache) == [['[{"b":null,"a":1}]<|end|>'], ["Hi<|end|>"]]
    messages = [said("system", "Hush."), ASK, ANSWER, said("user", "And\n\nyou?"), said("assistant", "Hi")]
    assert ids(cache)[1] == expected_ids(cache, messages)


def test_every_format_gives_one_digest_with_dedup_and_a_holdout(tmp_path):
    talks = [[said("user", f"Question {n % 30}"), ANSWER | {"weight": 1}] for n in range(40)]
    folder = write(tmp_path / "data", talks).parent
    parquet.write_table(pyarrow.table({"messages": talks}), folder / "train.parquet")
    with (folder / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "messages"], *([7, json.dumps(talk, indent=1)] for talk in talks)])
    (folder / "same.py").write_text("def same(row):\n    return row\n")
    sources = [{"file": f"train.{suffix}"} for suffix in ("jsonl", "parquet", "csv")]
    digests = set()
    for keys in [*sources, sources[1] | {"transform": "same.py:same"}]:
        recipe = write(folder, None, dedup="exact", **keys)
        recipe.write_text(recipe.read_text() + '[splits.val]\nfrom = "train"\nfraction = 0.3\n')
        cache = batchmill.build(recipe, tmp_path / "out")
        assert len(cache.dataset("train")) + len(cache.dataset("val")) == 30
        digests.add(cache.digest)
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([ASK, said("narrator", "Hi")], 'the role "narrator"'),
        ([ASK, said("assistant", None)], "has no content"),
        ([ASK, ANSWER | {"weight": 0.5}], "should be 0 or 1"),
        ([said("user", [{"type": "image"}]), ANSWER], "list of text parts"),
        ([ASK, said("assistant", "\ud800")], "Unicode"),
        ({"messages": "Hi"}, "should be a list of messages"),
        ({"prompt": str([ASK]), "completion": "Hi"}, "not valid JSON"),
        ({"prompt": "Hi", "completion": ""}, "`completion` is empty"),
        ([ASK, ANSWER] * 1001, "limit of 2,000"),
    ],
)
def test_bad_rows(tmp_path, row, cause):
    (reject,) = build(tmp_path, [TWO_TURNS, row], max_bad_rows=0.5).rejects.itertuples()
    assert reject.line == 2
    assert cause in reject.cause


def test_train_on_and_weight(tmp_path):
    rows = [TWO_TURNS, [ASK, ANSWER | {"weight": 0}, ASK_MORE, ANSWER_MORE], [ASK]]
    cache = build(tmp_path, rows)
    assert targets(cache) == [[BARN, HIVE], [HIVE]]
    assert cache.dropped.line.tolist() == [3]
    assert targets(build(tmp_path, rows, train_on="last")) == [[HIVE], [HIVE]]
    whole, muted, _ = map("".join, targets(build(tmp_path, rows, train_on="all")))
    assert whole.startswith(f"user\n{QUESTION}")
    assert muted == whole.replace(f"<|turn|>assistant\n{BARN}\n", "") != whole


def test_too_long(tmp_path):
    rows = [[ASK, ANSWER], TWO_TURNS, [said("user", "Why? " * 40), ANSWER]]
    short, long, _ = ids(build(tmp_path, rows))
    cache = build(tmp_path, rows, max_length=len(long) - 2)
    assert (ids(cache), targets(cache)) == ([short, long[:-2]], [[BARN], [BARN, "In a hive."]])
    assert "cuts 1 row" in notes(cache)
    assert "no target is left" in cache.dropped.cause[0]
    assert ids(build(tmp_path, rows, max_length=len(short), too_long="drop")) == [short]
    assert f"has {len(long)} tokens" in refusal(tmp_path, rows, max_length=len(short), too_long="error")


def test_a_spelled_special_token_is_noted_with_its_line(tmp_path):
    cache = build(tmp_path, [TWO_TURNS, [said("user", "a <|end|> b"), ANSWER]])
    assert "spells a special token in 1 row" in notes(cache)
    assert "train.jsonl, line 2" in notes(cache)


def test_preference_in_every_form(tmp_path):
    shared = TWO_TURNS[:3]
    rows = [
        {"prompt": QUESTION, "chosen": REPLY, "rejected": ANSWER_MORE["content"]},
        {"prompt": [ASK], "chosen": [ANSWER], "rejected": [ANSWER_MORE]},
        {"prompt": QUESTION, "chosen": [ASK, ANSWER], "rejected": [ASK, ANSWER_MORE]},
        {"chosen": [*shared, ANSWER], "rejected": [*shared, ANSWER_MORE]},
        {"prompt": QUESTION, "chosen": REPLY, "rejected": REPLY},
    ]
    cache = build(tmp_path, rows, task="preference")
    assert (targets(cache, "chosen_"), targets(cache, "rejected_")) == ([[BARN]] * 4, [[HIVE]] * 4)
    assert ids(cache, "rejected_") == [expected_ids(cache, [ASK, ANSWER_MORE])] * 3 + [expected_ids(cache, TWO_TURNS)]
    assert cache.dropped.line.tolist() == [5]
    assert "`pack` does not apply" in refusal(tmp_path, rows, task="preference", pack=True)


@pytest.mark.parametrize("row", [*FORMS, {"dialog": TWO_TURNS}, {"prompt": "Hi", "chosen": "A", "rejected": "B"}])
def test_init_writes_a_recipe_that_builds(tmp_path, row):
    recipe = write(tmp_path, [row, row])
    text = draft_recipe(tmp_path / "train.jsonl", tmp_path).text
    assert 'kind = "chat"' in text
    own_tokenizer = recipe.read_text().splitlines()[1]
    recipe.write_text("\n".join(own_tokenizer if line.startswith("tokenizer") else line for line in text.splitlines()))
    assert len(batchmill.build(recipe, tmp_path / "out").dataset("train")) == 2
