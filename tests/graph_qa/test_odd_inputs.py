"""Odd inputs that must build, with their exact values."""

import json
import pickle

import pytest
from transformers import XLNetTokenizer

import batchmill
from tests.graph_qa import data
from tests.graph_qa.data import cache_of, empty_graph, graph, lists, question, questions, values_of, whole
from tests.text.data import notes

THREE = ("water", "sand", "air")


def test_the_plain_graph_in_a_list_of_two(tmp_path):
    cache = cache_of(tmp_path)
    batch = lists(whole(cache))
    assert batch["concept_ids"][0][0] == [0, 11, 21, 31, 41, 1]
    assert batch["node_type_ids"][0][0] == [3, 0, 1, 2, 2, 2]
    assert batch["adj_lengths"] == [[5, 5]]
    assert [side[:10] for side in batch["edge_index"]] == [
        [4, 1, 3, 0, 0, 1, 3, 2, 1, 2],
        [1, 3, 2, 1, 2, 4, 1, 3, 0, 0],
    ]
    assert batch["edge_type"] == [2, 7, 17, 0, 1, 21, 26, 36, 19, 20] * 2
    assert batch["edge_offsets"] == [0, 10, 20]
    assert cache.info["num_edge_types"] == 38


def test_numeric_answer_keys(tmp_path):
    keys = [("123", "2"), ("ABC", "C"), ("123", "1"), ([1, 2, 3], "3"), ("123", 2)]
    rows = [question(choices=THREE, labels=labels, answerKey=key) for labels, key in keys]
    assert values_of(tmp_path, rows)["labels"] == [1, 2, 0, 2, 1]


def test_missing_answer_keys(tmp_path, caplog):
    rows = [question(answerKey=key) for key in ("A", "", None, "B")]
    del rows[0]["answerKey"]
    assert values_of(tmp_path, rows)["labels"] == [-100, -100, -100, 1]
    assert "no answerKey, so the label -100, for 3 questions" in caplog.text


def test_choices_without_labels_go_by_letter(tmp_path):
    row = {"id": 7, "question": {"stem": "s", "choices": [{"text": "a"}, {"text": "b"}]}, "answerKey": "B"}
    batch = values_of(tmp_path, [row])
    assert (batch["qids"], batch["labels"]) == (["7"], [1])


def test_letter_case_and_spaces_change_no_label(tmp_path):
    renamed = {key.replace("answerKey", "Answer_Key"): value for key, value in question(answerKey="B").items()}
    rows = [question(answerKey=" b "), renamed, question(labels="aA", answerKey="A")]
    assert values_of(tmp_path, rows)["labels"] == [1, 1, 1]


def test_mixed_choice_counts_are_padded(tmp_path):
    rows = [question(choices=THREE), question(answerKey="B"), question(choices=(*THREE, "ice"), answerKey="D")]
    cache = cache_of(tmp_path, rows, num_choices=4)
    batch = lists(whole(cache))
    assert batch["labels"] == [0, 1, 3]
    assert batch["choice_mask"] == [[1, 1, 1, 0], [1, 1, 0, 0], [1, 1, 1, 1]]
    assert batch["adj_lengths"] == [[5, 5, 5, 1], [5, 5, 1, 1], [5, 5, 5, 5]]
    assert len(batch["edge_type"]) == 90
    blank = values_of(tmp_path / "blank", [question(choices=("", ""))], [empty_graph()] * 2)
    assert all(batch[key][1][3] == blank[key][0][0] for key in ("input_ids", "concept_ids", "node_type_ids"))
    assert [origin.get("record") for origin in cache.trace("dev", 1)] == [None, 4, 5]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_blank_lines_a_byte_order_mark_and_line_endings(tmp_path, ending):
    rows = [question("q1"), question("q2", answerKey="B")]
    first, second = (json.dumps(row).encode() for row in rows)
    cache = cache_of(tmp_path, ending.join([b"\xef\xbb\xbf" + first, b"", b" \t", second]), [graph()] * 4)
    batch = lists(whole(cache))
    assert (batch["qids"], batch["labels"]) == (["q1", "q2"], [0, 1])
    assert cache.trace("dev", 1)[0] == {"file": str(tmp_path / "data" / "statements.jsonl"), "line": 4}
    assert cache.digest == cache_of(tmp_path / "clean", rows).digest


def test_an_empty_graph(tmp_path):
    cache = cache_of(tmp_path, None, [empty_graph(), graph((10, 20), links=())])
    batch = lists(whole(cache))
    assert batch["adj_lengths"] == [[1, 3]]
    assert batch["edge_offsets"] == [0, 0, 4]
    assert batch["edge_index"] == [[6, 6, 7, 8], [7, 8, 6, 6]]
    assert batch["edge_type"] == [0, 1, 19, 20]
    augmented = whole(cache, augment=True)
    assert (augmented["pos_triples"].shape, augmented["neg_nodes"].shape) == ((3, 0), (0, 64))


def test_nothing_but_empty_graphs_and_texts(tmp_path):
    cache = cache_of(tmp_path, [question(stem="", choices=("", ""))], [empty_graph()] * 2)
    for augment in (True, {"span_mask": True}):
        batch = whole(cache, augment=augment)
        assert batch["edge_index"].shape == (2, 0)
        assert (batch["lm_labels"] == -100).all()


def test_the_pruning_boundary(tmp_path):
    graphs = [graph((10, 20, 30), 2, 1, [(0, 0, 2)]), graph(asked=3, links=[(0, 0, 2), (1, 0, 3)])]
    batch = values_of(tmp_path, None, graphs, max_node_num=4)
    assert batch["node_type_ids"] == [[[3, 0, 0, 1], [3, 0, 0, 0]]]
    assert batch["edge_type"] == [2, 0, 0, 1, 21, 19, 19, 20, 2, 0, 0, 0, 21, 19, 19, 19]


def test_qa_nodes_only(tmp_path):
    batch = values_of(tmp_path, None, [graph(asked=2), empty_graph()], kg_only_use_qa_nodes=True)
    assert batch["adj_lengths"] == [[4, 1]]
    assert batch["concept_ids"][0][0] == [0, 11, 21, 31, 1, 1]
    assert batch["node_type_ids"][0][0] == [3, 0, 0, 1, 2, 2]
    assert batch["edge_index"] == [[1, 3, 0, 0, 0, 3, 2, 1, 2, 3], [3, 2, 1, 2, 3, 1, 3, 0, 0, 0]]
    assert batch["edge_type"] == [7, 17, 0, 0, 1, 26, 36, 19, 19, 20]


def test_more_qa_nodes_than_slots(tmp_path):
    batch = values_of(tmp_path, None, [graph(range(10, 90, 10), asked=6)] * 2, kg_only_use_qa_nodes=True)
    assert batch["adj_lengths"] == [[6, 6]]
    assert batch["node_type_ids"] == [[[3, 0, 0, 0, 0, 0]] * 2]
    assert batch["edge_offsets"] == [0, 16, 32]


def test_a_pruned_concept_needs_no_score(tmp_path):
    batch = values_of(tmp_path, None, [graph(scores={10: 1, 20: 2, -1: 5})] * 2, max_node_num=3)
    assert batch["node_scores"][0][0] == [[5], [1], [2]]


def test_a_changed_recipe_is_never_served_stale(tmp_path):
    first = values_of(tmp_path, tokenizer=data.BERT)
    second = values_of(tmp_path, tokenizer=data.BERT_CASED, max_num_relation=4)
    assert first["input_ids"][0][0][:3] == [101, 2073, 2079]
    assert second["input_ids"][0][0][:3] == [101, 2777, 1202]
    assert second["edge_type"][:6] == [2, 0, 1, 6, 4, 5]


def test_ranks_share_out_the_filtered_questions(tmp_path):
    (tmp_path / "ids.txt").write_text("q1\nq2\nq3\nq5\nq7\n")
    cache = cache_of(tmp_path, questions(7), split={"keep_ids": "../ids.txt"})
    assert whole(cache)["qids"] == ["q1", "q2", "q3", "q5", "q7"]
    assert [whole(cache, rank=rank, world_size=2)["qids"] for rank in (0, 1)] == [
        ["q1", "q3", "q7"],
        ["q2", "q5", "q1"],
    ]


@pytest.mark.parametrize(
    ("split", "kept"),
    [
        ({"limit": 50}, [1, 2, 3, 4, 5, 6, 7]),
        ({"limit": 2, "subsample": 0.9}, [1, 2]),
        ({"subsample": 0.5}, [1, 2, 3]),
        ({"keep_ids": "../ids.txt", "limit": 2}, [2, 5]),
        ({"drop_ids": "../ids.txt", "subsample": 0.8}, [1, 3, 4]),
    ],
)
def test_the_id_filter_comes_before_limit_and_subsample(tmp_path, split, kept):
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbfq6\r\n\r\n q2 \r\nq5")
    assert values_of(tmp_path, questions(7), split=split)["qids"] == [f"q{number}" for number in kept]


def test_shared_files_are_converted_once(tmp_path, caplog):
    (tmp_path / "ids.txt").write_text("q2\nq99\n")
    recipe = data.write(tmp_path, questions(3), split={"keep_ids": "ids.txt"})
    other = '[splits.test]\nstatements = "./statements.jsonl"\ngraphs = "graphs.pk"\ndrop_ids = "ids.txt"\n'
    recipe.write_text(recipe.read_text() + other)
    cache = batchmill.build(recipe, tmp_path / "out")
    assert [whole(cache, split)["qids"] for split in cache.splits] == [["q2"], ["q1", "q3"]]
    stages = json.loads((cache.path / "manifest.json").read_text())["lineage"]["stages"]
    assert [stage["name"] for stage in stages if "test" in stage["name"]] == ["select test", "batch test"]
    assert 'no question has 1 listed id, such as "q99"' in caplog.text


def test_relations_of_ones_own_graph(tmp_path):
    (tmp_path / "relations.txt").write_text("is_a\n\npart_of\n")
    graphs = pickle.dumps([graph(links=[(1, 0, 1)], relations=2)] * 2)
    cache = cache_of(tmp_path, None, graphs, kg="umls", relations="../relations.txt")
    assert lists(whole(cache))["edge_type"][:6] == [3, 0, 1, 7, 4, 5]
    assert cache.info["num_edge_types"] == 8


def test_xlnet(tmp_path):
    pieces = "<unk> <s> </s> <cls> <sep> <pad> <mask> <eod> <eop> ▁where ▁do ▁fish es ▁live ▁water ▁sand ▁"
    XLNetTokenizer(vocab=[(piece, -1.0) for piece in pieces.split()]).save_pretrained(tmp_path / "xlnet")
    cache = cache_of(tmp_path, [question(stem="where do fishes live")], tokenizer="../xlnet", max_length=12)
    row = {key: value[0][0] for key, value in lists(whole(cache)).items() if key.endswith(("ids", "mask"))}
    assert row["input_ids"] == [5, 5, 5, 9, 10, 11, 12, 13, 4, 14, 4, 3]
    assert row["segment_ids"] == [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2]
    assert row["input_mask"] == [0] * 3 + [1] * 9
    assert [place for place, special in enumerate(row["output_mask"]) if special] == [0, 1, 2, 8, 10, 11]
    labels = (cache.batch("dev", [0], augment=True, epoch=epoch)["lm_labels"][0, 0] for epoch in range(60))
    assert {tuple((row != -100).nonzero()[:, 0].tolist()) for row in labels} == {(3,), (4,), (7,), (9,)}


def test_gpt_cuts_each_choice_on_its_own(tmp_path):
    row = question(stem="one two three four five six", choices=("red green blue black white", "red"), para="unused")
    cache = cache_of(tmp_path, [row, question(stem="one", choices=("red", "red"))], tokenizer=data.GPT, max_length=10)
    batch = lists(whole(cache, augment=True))
    assert batch["input_ids"][0][0] == [40478, 566, 867, 1203, 1667, 40479, 978, 2056, 1674, 40480]
    assert batch["mc_token_ids"] == [[9, 9], [4, 4]]
    assert batch["input_ids"][1][0] == [40478, 566, 40479, 978, 40480, 0, 0, 0, 0, 0]
    assert batch["lm_labels"][1][0] == [566, 40479, 978, 40480, -1, -1, -1, -1, -1, -1]
    assert not {"lm_input_ids", "input_mask"} & batch.keys()
    assert cache.info["vocab_size"] == len(cache.tokenizer) == 40481


def test_an_empty_drop_ids_file_is_pointed_out(tmp_path, caplog):
    (tmp_path / "ids.txt").touch()
    assert values_of(tmp_path, split={"drop_ids": "../ids.txt"})["qids"] == ["q1"]
    assert "`drop_ids` leaves no question out" in caplog.text


def test_other_fields_are_ignored(tmp_path):
    assert cache_of(tmp_path, [question(fact_1="x", statements=[1], _id=3)]).digest == cache_of(tmp_path).digest


def test_spaces_around_an_id_do_not_keep_it_out_of_an_id_file(tmp_path):
    (tmp_path / "ids.txt").write_text("q1 \n")
    assert values_of(tmp_path, [question("q1 "), question("q2")], split={"keep_ids": "../ids.txt"})["qids"] == ["q1 "]


def test_scores_that_are_not_finite_are_kept_and_pointed_out(tmp_path, caplog):
    record = graph((10,), links=(), scores={10: float("-inf")})
    assert values_of(tmp_path, None, [record, graph()])["node_scores"][0][0][1] == [float("-inf")]
    assert "NaN or infinity stands in 1 node score" in caplog.text


def test_a_negative_answer_key_is_no_label_and_in_train_a_bad_row(tmp_path):
    rows = [question(answerKey=key) for key in (["B"], -1, "-1", -100.0)]
    rows.append(question(labels=["-1", "1"], answerKey=-1))
    cache = cache_of(tmp_path, rows, name="test")
    encoded = cache.encode([row | {"graphs": [graph()] * 2} for row in rows])
    assert whole(cache, "test")["labels"].tolist() == encoded["labels"].tolist() == [1, -100, -100, -100, 0]
    cache = cache_of(tmp_path, rows, name="train", max_bad_rows=0.6)
    assert (whole(cache, "train")["labels"].tolist(), cache.rejects["line"].tolist()) == ([1, 0], [2, 3, 4])


def test_one_answer_for_every_question_is_noted(tmp_path):
    assert "split `dev` has only one label, 0" in notes(cache_of(tmp_path, questions(3)))
    assert notes(cache_of(tmp_path, [question(), question(answerKey="B")])) == ""
    assert notes(cache_of(tmp_path, [question(choices=["water"])] * 2)) == ""


def test_a_huge_question_is_a_bad_row(tmp_path):
    rows = [question("huge", stem="a " * 2**18, choices=("b " * 2**18, "c")), question("q2")]
    cache = cache_of(tmp_path, rows, max_bad_rows=0.5)
    assert whole(cache)["qids"] == ["q2"]
    assert "has 1,048,577 bytes, and the limit is 1 MiB" in cache.rejects["cause"][0]
