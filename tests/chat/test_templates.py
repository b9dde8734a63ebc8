"""Targets under each way in which templates behave. The templates are made up; Transformers is the oracle for ids."""

import json

import pyarrow
import pytest
from pyarrow import parquet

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
)
from tests.text.data import notes

TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object", "b": "é", "a": 1}}}]


def template(body="{{ m.content }}", end="<|end|>\n", prompt="", first="", otherwise=""):
    turns = "{% for m in messages %}<|turn|>{{ m.role }}: " + body + end + "{% endfor %}"
    return (
        first
        + turns
        + "{% if add_generation_prompt %}<|turn|>assistant: "
        + prompt
        + "{% else %}"
        + otherwise
        + "{% endif %}"
    )


def stripped(cache):
    return [[text.strip() for text in sample] for sample in targets(cache)]


def calling(arguments):
    call = {"type": "function", "function": {"name": "find", "arguments": arguments}}
    return [ASK, said("assistant", None, tool_calls=[call]), said("tool", "barn"), ANSWER]


WITH_TOOLS = template(
    "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}",
    first="{{ tools | tojson }}",
)


@pytest.mark.parametrize(
    "source",
    [
        None,
        template(otherwise="<|pad|>"),
        template("{% generation %}{{ m.content }}{% endgeneration %}"),
        template(first="{% set n = namespace(a=dict(b=1)) %}{% set n.c = dict.fromkeys('x') %}{{ n.a }}{{ n.c }}"),
    ],
    ids=["the tokenizer's", "a last token", "generation marks", "globals"],
)
def test_targets_are_the_assistants_turns_with_their_end_token(tmp_path, source):
    cache = build(tmp_path, [TWO_TURNS], source)
    assert stripped(cache) == [[BARN, HIVE]]
    assert ids(cache) == [expected_ids(cache, TWO_TURNS)]
    assert not notes(cache)


def test_a_template_that_rewrites_gives_a_sample_for_each_turn(tmp_path):
    messages = [ASK, ANSWER | {"reasoning_content": "Hm."}, ASK_MORE, ANSWER_MORE | {"reasoning": "So."}]
    cache = build(tmp_path, [messages], template("{{ m.reasoning_content if loop.last }}{{ m.content }}"))
    assert stripped(cache) == [["Hm." + BARN], ["So." + HIVE]]
    assert ids(cache) == [expected_ids(cache, messages[:2]), expected_ids(cache, messages)]
    assert "`own.jinja` rewrites earlier turns" in notes(cache)
    assert cache.trace("train", 0) == cache.trace("train", 1)


def test_a_generation_prompt_that_is_no_prefix(tmp_path):
    cache = build(tmp_path, [[ASK, said("assistant", "<b>Hi")]], template(prompt="<think>"))
    assert stripped(cache) == [["<b>Hi<|end|>"]]
    assert "differs from the start of a finished turn" in notes(cache)


def test_a_header_that_is_always_printed_is_no_target(tmp_path):
    source = template(end="<|pad|>", otherwise="<|turn|>assistant: ")
    assert stripped(build(tmp_path, [TWO_TURNS], source)) == [["In a barn.<|pad|>", "In a hive.<|pad|>"]]


def test_without_an_end_token_the_next_role_ends_a_turn(tmp_path):
    cache = build(tmp_path, [TWO_TURNS], template(end=""))
    assert stripped(cache) == [["In a barn.<|turn|>", "In a hive."]]
    assert "no end-of-turn token" in notes(cache)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (template(first="{{ messages | length }}"), "ambiguous"),
        (template(""), "does not print"),
        ("{% if %}", "not valid Jinja"),
        (template("{{ messages.append(1) }}"), "unsafe"),
    ],
)
def test_a_template_that_cannot_serve_is_refused_by_name(tmp_path, source, cause):
    message = refusal(tmp_path, [TWO_TURNS], source)
    assert "`own.jinja`" in message
    assert cause in message


def test_the_date_is_fixed_and_options_reach_the_template(tmp_path):
    source = template(first="{{ strftime_now('%Y-%m') }}{{ mood }};")
    cache = build(tmp_path, [TWO_TURNS], source)
    assert cache.tokenizer.decode(ids(cache)[0]).startswith("2025-01;")
    assert "fixed at 2025-01-01" in notes(cache)
    cache = build(tmp_path, [TWO_TURNS], source, template_options={"today": "2030-05-06", "mood": "calm"})
    assert cache.tokenizer.decode(ids(cache)[0]).startswith("2030-05calm;")


@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_tool_calls_are_targets_and_their_results_are_not(tmp_path, spell):
    cache = build(tmp_path, [{"messages": calling(spell({"z": 1, "a": "owl"})), "tools": TOOLS}], WITH_TOOLS)
    assert stripped(cache) == [['find{"z": 1, "a": "owl"}<|end|>', BARN]]
    assert ids(cache) == [expected_ids(cache, calling({"z": 1, "a": "owl"}), tools=TOOLS)]


@pytest.mark.parametrize(
    ("row", "source", "lost"),
    [
        (calling({}), None, "the tool calls of message 2"),
        ({"messages": TWO_TURNS, "tools": TOOLS}, None, "`tools`"),
        ([said("system", "Hush."), ASK, ANSWER], template("{{ m.content if m.role != 'system' }}"), "message 1"),
    ],
)
def test_what_a_template_leaves_out_makes_a_bad_row(tmp_path, row, source, lost):
    assert f"leaves out {lost}" in refusal(tmp_path, [row], source)


@pytest.mark.parametrize("source", [None, template("{% for part in m.content %}{{ part.text }}{% endfor %}")])
def test_parts_and_text_give_the_same_whichever_the_template_reads(tmp_path, source):
    parts = [{"type": "text", "text": "In a "}, {"type": "text", "text": "barn."}]
    cache = build(tmp_path, [[ASK, ANSWER], [ASK, said("assistant", parts)]], source)
    assert stripped(cache) == [[BARN]] * 2


def test_named_templates(tmp_path):
    tokenizer = build(tmp_path, [TWO_TURNS]).tokenizer
    tokenizer.chat_template = {"default": template(), "tool_use": WITH_TOOLS, "loud": template(first="!")}
    tokenizer.save_pretrained(tmp_path / "named")
    rows = [TWO_TURNS, {"messages": TWO_TURNS, "tools": TOOLS}]
    cache = build(tmp_path, rows, tokenizer=str(tmp_path / "named"))
    assert ids(cache) == [expected_ids(cache, TWO_TURNS), expected_ids(cache, TWO_TURNS, tools=TOOLS)]
    cache = build(tmp_path, rows[:1], tokenizer=str(tmp_path / "named"), chat_template="loud")
    assert cache.tokenizer.decode(ids(cache)[0]).startswith("!")
    assert "did you mean `loud`" in refusal(tmp_path, rows, tokenizer=str(tmp_path / "named"), chat_template="lout")


def test_a_null_in_arguments_is_data_in_json_and_filling_in_parquet(tmp_path):
    rows = [{"messages": calling({"who": "owl", "when": None})}, {"messages": calling({"who": "bee"})}]
    assert ["null" in sample[0] for sample in targets(build(tmp_path, rows, WITH_TOOLS))] == [True, False]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "data/train.parquet")
    cache = build(tmp_path, None, WITH_TOOLS, file="train.parquet")
    assert ["null" in sample[0] for sample in targets(cache)] == [False, False]
