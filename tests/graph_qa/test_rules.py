"""Seeded random inputs, against one-sample-at-a-time statements of the rules."""

import itertools
import random
import shutil

import numpy as np
import pandas
import pytest
import torch
from transformers import AutoTokenizer

import batchmill
from batchmill.kinds.graph_qa import graph_file, selection
from batchmill.kinds.graph_qa import plan as stages
from tests.graph_qa import data
from tests.graph_qa.data import cache_of, lists, question, whole
from tests.support import build, built_by_step, plain


def expected_graph(record, slots, connect_all, only_qa, type_limit, relations=17):
    concepts, asked, answered = (record[key].tolist() for key in ("concepts", "qmask", "amask"))
    kept = min(sum(map(max, asked, answered)) if only_qa else len(concepts), slots - 1)
    unused, score_of = slots - 1 - kept, record["cid2score"] or {}
    edges = []
    for row, tail in zip(record["adj"].row.tolist(), record["adj"].col.tolist(), strict=True):
        relation, head = divmod(row, len(concepts))
        if head < kept and tail < kept:
            edges.append((head + 1, tail + 1, relation + 2))
    for edge_type, mask in enumerate((asked, answered)):
        edges += [(0, n + 1, edge_type if mask[n] else relations + 2) for n in range(kept) if mask[n] or connect_all]
    half = min(relations + 2 + connect_all, type_limit if type_limit > 0 else 10**6)
    edges = [edge for edge in edges if edge[2] < half]
    return {
        "concept_ids": [0, *(concept + 1 for concept in concepts[:kept]), *[1] * unused],
        "node_type_ids": [3, *(1 if answered[n] else 0 if asked[n] else 2 for n in range(kept)), *[2] * unused],
        "node_scores": [[score_of.get(concept, 0)] for concept in (-1, *concepts[:kept])] + [[0]] * unused,
        "adj_lengths": kept + 1,
        "special_nodes_mask": [True] + [False] * (slots - 1),
        "edges": edges + [(tail, head, edge_type + half) for head, tail, edge_type in edges],
    }


def actual_graphs(batch, slots):
    edges = list(zip(*batch["edge_index"], batch["edge_type"], strict=True))
    keys = ("concept_ids", "node_type_ids", "node_scores", "adj_lengths", "special_nodes_mask")
    for number, (start, stop) in enumerate(itertools.pairwise(batch["edge_offsets"])):
        local = [(head - number * slots, tail - number * slots, kind) for head, tail, kind in edges[start:stop]]
        yield {key: batch[key][number // 2][number % 2] for key in keys} | {"edges": local}


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(stages, "SPAN_BYTES", 1000)
    monkeypatch.setattr(graph_file, "PART_BYTES", 1500)
    monkeypatch.setattr(selection, "PART_BYTES", 4000)


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize("type_limit", [-1, 1, 9, 20])
@pytest.mark.parametrize(("connect_all", "only_qa"), list(itertools.product([False, True], repeat=2)))
def test_graphs_follow_the_rules(tmp_path, connect_all, only_qa, type_limit):
    rng = np.random.default_rng([connect_all, only_qa, type_limit + 1])
    slots = int(rng.choice([1, 2, 5, 9, 14]))
    graphs = [data.random_graph(rng) for _ in range(60)]
    keys = {"cxt_node_connects_all": connect_all, "kg_only_use_qa_nodes": only_qa, "max_num_relation": type_limit}
    batch = data.values_of(tmp_path, data.questions(30), graphs, max_node_num=slots, **keys)
    assert list(actual_graphs(batch, slots)) == [
        expected_graph(g, slots, connect_all, only_qa, type_limit) for g in graphs
    ]


@pytest.mark.parametrize(("slots", "relations"), [(256, 126), (257, 127), (400, 300), (5, 40_000)])
def test_values_past_one_and_two_bytes(tmp_path, slots, relations):
    rng = np.random.default_rng(0)
    (tmp_path / "relations.txt").write_text("r\n" * relations)
    links = [*rng.integers([relations, slots, slots], size=(500, 3)), (relations - 1, slots - 2, slots - 2)]
    graphs = [
        data.graph(range(2**31 - slots, 2**31), 2, 2, links, relations),
        data.graph(links=(), relations=relations),
    ]
    batch = data.values_of(tmp_path, None, graphs, max_node_num=slots, kg="umls", relations="../relations.txt")
    assert list(actual_graphs(batch, slots)) == [expected_graph(g, slots, False, False, -1, relations) for g in graphs]


def random_questions(count):
    rng = random.Random(0)
    words = ["the", "Zebras", "unbelievably", "don't", "café", "3.14", "", "</s>", "[SEP]", "猫", "?", "\n", "🙂"]

    def text():
        return " ".join(rng.choices(words, k=rng.choice([0, 1, 2, 3, 5, 8, 30])))

    extras = ({key: text() for key in ("fact1", "para") if rng.random() < 0.3} for _ in range(count))
    return [question(f"q{number}", text(), (text(), text()), **extra) for number, extra in enumerate(extras)]


def assert_equals_tokenizer(batch, rows, tokenizer, max_length):
    contexts = [" ".join([*(row[k] for k in ("fact1", "para") if k in row), row["question"]["stem"]]) for row in rows]
    expected = tokenizer(
        [context for context in contexts for _ in range(2)],
        [" " + choice["text"] for row in rows for choice in row["question"]["choices"]],
        **{"max_length": max_length, "padding": "max_length", "truncation": True, "return_tensors": "pt"},
        return_token_type_ids=True,
        return_special_tokens_mask=True,
    )
    names = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}
    for ours, theirs in (names | {"output_mask": "special_tokens_mask"}).items():
        assert torch.equal(batch[ours].flatten(0, 1).long(), expected[theirs]), ours


@pytest.mark.parametrize("name", [data.BERT_CASED, data.ROBERTA, data.ALBERT])
@pytest.mark.slow
def test_text_equals_the_tokenizers_own_pairs(tmp_path, name, caplog):
    rows = random_questions(300)
    for max_length in (15, 16, 200):
        cache = cache_of(tmp_path, rows, tokenizer=name, max_length=max_length)
        assert_equals_tokenizer(whole(cache), rows, AutoTokenizer.from_pretrained(name), max_length)
    assert_equals_tokenizer(whole(cache), rows, cache.tokenizer, 200)
    assert "`fact1`, the gold fact" in caplog.text


def test_a_tokenizers_own_sides_are_kept(tmp_path):
    sides = {"padding_side": "left", "truncation_side": "left"}
    AutoTokenizer.from_pretrained(data.TINY_TOKENIZER, **sides).save_pretrained(tmp_path / "left")
    rows = random_questions(50)
    batch = whole(cache_of(tmp_path, rows, tokenizer="../left"))
    assert_equals_tokenizer(batch, rows, AutoTokenizer.from_pretrained(tmp_path / "left"), 16)


def test_an_edited_tokenizer_is_noticed(tmp_path):
    vocab = shutil.copytree(data.TINY_TOKENIZER, tmp_path / "words") / "vocab.txt"
    before = data.values_of(tmp_path, tokenizer="../words")
    vocab.write_text(vocab.read_text().replace("where\n", "whence\n"))
    assert data.values_of(tmp_path, tokenizer="../words")["input_ids"] != before["input_ids"]


def test_the_digest_does_not_depend_on_how_inputs_are_sharded(tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    recipe = data.write(tmp_path / "data", random_questions(100), [data.random_graph(rng) for _ in range(200)])
    monkeypatch.setattr(selection, "PART_BYTES", 4000)
    coarse = build(recipe, tmp_path / "coarse")
    monkeypatch.setattr(stages, "SPAN_BYTES", 1000)
    monkeypatch.setattr(graph_file, "PART_BYTES", 1500)
    fine = build(recipe, tmp_path / "fine")
    assert built_by_step(fine)["adjacency"] > built_by_step(coarse)["adjacency"]
    assert fine.digest == coarse.digest


@pytest.mark.usefixtures("small_shards")
def test_a_change_redoes_only_the_steps_and_parts_that_it_touches(tmp_path):
    rng = np.random.default_rng(2)
    rows, graphs = random_questions(200), [data.random_graph(rng) for _ in range(400)]

    def redone(**keys):
        return built_by_step(build(data.write(tmp_path / "data", rows, graphs, **keys), tmp_path / "out"))

    first = redone()
    assert min(first["adjacency"], first["batch"]) >= 8
    rows[100]["answerKey"] = "B"
    assert redone().keys() == {"index", "batch"}
    rows[100]["ignored"] = "x"
    assert redone().keys() == {"index"}
    rows.insert(50, question("new"))
    graphs[100:100] = [data.graph(), data.graph()]
    assert all(count <= 4 for count in redone().values())
    assert redone(max_length=20).keys() == {"index", "batch"}
    assert "tokenize" not in redone(max_node_num=9)


@pytest.mark.parametrize("keys", [{}, {"num_choices": 3, "cxt_node_connects_all": True}, {"tokenizer": data.GPT}])
def test_encode_equals_a_build(tmp_path, keys):
    rng = np.random.default_rng(3)
    rows, graphs = random_questions(20), [data.random_graph(rng) for _ in range(40)]
    cache = cache_of(tmp_path, rows, graphs, **keys)
    new = [row | {"graphs": graphs[2 * number : 2 * number + 2]} for number, row in enumerate(rows)]
    assert plain(cache.encode(new)) == plain(cache.encode(pandas.DataFrame(new))) == plain(whole(cache))


def test_encode_takes_a_lone_question_without_id_or_answer(tmp_path):
    record = tuple(data.graph().values())[:4]
    batch = lists(cache_of(tmp_path).encode([{"question": question()["question"], "graphs": [record, record]}]))
    assert (batch["qids"], batch["labels"], batch["edge_offsets"]) == (["0"], [-100], [0, 10, 20])


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (question(), r"rows\[1\]: has 2 choices, so `graphs` should be a list"),
        (question(stem=None), r"rows\[1\]: `question.stem` is missing"),
        (question(choices="a", graphs=[data.graph()]), r"rows\[1\]: has 1 choice where earlier rows have 2"),
        (question(graphs=[data.graph(), data.graph((1, 1, 2, 3))]), r"rows\[1\], graphs\[1\]: concept 1 appears twice"),
    ],
)
def test_encode_names_a_wrong_row(tmp_path, second, cause):
    with pytest.raises(batchmill.InputError, match=cause):
        cache_of(tmp_path).encode([question(graphs=[data.graph()] * 2), second])


def test_encode_is_not_swayed_by_changes_to_the_callers_tokenizer(tmp_path):
    cache = cache_of(tmp_path, max_length=40)
    cache.tokenizer.padding_side = "left"
    assert plain(cache.encode([question(graphs=[data.graph()] * 2)])) == plain(whole(cache))
