"""Wrong inputs are refused with the file, the place and the cause, or left out under `max_bad_rows`."""

import datetime
import gzip
import pickle

import numpy as np
import pytest

import batchmill
from tests.graph_qa import data
from tests.graph_qa.data import cache_of, graph, json_lines, question, questions, whole

THREE = ("water", "sand", "air")


def refusal(folder, *arguments, **keys):
    with pytest.raises(batchmill.InputError) as error:
        cache_of(folder, *arguments, **keys)
    return str(error.value)


def with_entry(row, column):
    record = graph()
    record["adj"].row[0], record["adj"].col[0] = row, column
    return record


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (question("q2", answerKey="E"), 'line 2 (q2): answerKey "E" is not among A, B'),
        (question("q2", labels="AA"), 'line 2 (q2): answerKey "A" fits more than one of A, A'),
        (question("q2", answerKey=True), "line 2 (q2): `answerKey` should be text, not true"),
        (question("q2", stem=None), "line 2 (q2): `question.stem` is missing"),
        (question("q2", stem="\ud83d"), "line 2 (q2): `question.stem` holds half of a UTF-16 surrogate pair"),
        (question("q2", choices=("a", 1.5)), "line 2 (q2): `question.choices[1].text` should be text, not 1.5"),
        (question(None), "line 2: `id` is missing"),
        ({"id": "q2", "question": "Where?"}, "line 2 (q2): `question` should be an object"),
        (b'{"id": "q2", ', "line 2: invalid JSON"),
        (b"[1, 2]", "line 2: is not a JSON object"),
        (b"[" * 100_000, "line 2: its JSON is nested too deeply"),
        ('{"id": "caf\xe9"}'.encode("latin-1"), "line 2: is not UTF-8 text"),
    ],
)
def test_a_bad_statement(tmp_path, second, cause):
    rows = json_lines([question("q1"), second, question("q3")])
    graphs = [graph((number, 20, 30, 40)) for number in range(6)]
    assert f"statements.jsonl, {cause}" in refusal(tmp_path, rows, graphs)
    batch = whole(cache_of(tmp_path, rows, graphs, max_bad_rows=0.34))
    assert batch["qids"] == ["q1", "q3"]
    assert batch["concept_ids"][:, :, 1].tolist() == [[1, 2], [5, 6]]  # each still has its own graphs


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (graph(relations=16), 'has 16 relations, but `kg = "cpnet"` has 17'),
        (graph(scores={10: 1, 20: 2, 40: 4}), "concept 30 has no score"),
        (graph((10, 20, 20, 40)), "concept 20 appears twice"),
        (graph((10, -2, 30, 40)), "concept -2 is negative"),
        (graph() | {"concepts": np.array([10, 2**40, 30, 40])}, "concept 1099511627776 is negative or past int32"),
        (graph((10, 20, 30), links=()) | {"adj": graph()["adj"]}, "the matrix has 4 nodes, but there are 3 concepts"),
        (graph(qmask=np.array([True])), "`qmask` has 1 entries, but there are 4 concepts"),
        (graph(amask=np.array([0, 2, 0, 0])), "`amask` should hold booleans"),
        (graph(amask=np.array([False, False, True, False])), "question and answer concepts should come before"),
        (with_entry(68, 0), "the matrix has an entry outside its shape (68, 4)"),
        (with_entry(0, -1), "the matrix has an entry outside its shape (68, 4)"),
        (graph(adj=np.zeros((68, 4))), "`adj` should be a scipy COO matrix"),
        (graph() | {"concepts": np.ones(4)}, "`concepts` should be a flat array of integers"),
        (graph(cid2score={10: None}), "`cid2score` should be None, or a mapping"),
        (graph(cid2score=[1.0]), "`cid2score` should be None, or a mapping"),
        ({"concepts": []}, "the record has no `adj`"),
        ((1, 2, 3), "a record should be a tuple or dict of adj, concepts, qmask, amask, not a tuple of 3"),
    ],
)
def test_a_bad_graph(tmp_path, second, cause):
    graphs = [graph(), second, graph(), graph()]
    assert f"graphs.pk, record 2 (q1): {cause}" in refusal(tmp_path, questions(2), graphs)
    cache = cache_of(tmp_path, questions(2), graphs, max_bad_rows=0.5)
    assert whole(cache)["qids"] == ["q2"]
    assert cache.rejects.line.tolist() == [2]


def test_the_wrong_knowledge_graph_lists_the_first_few_and_the_total(tmp_path):
    message = refusal(tmp_path, questions(9), [graph(links=(), relations=15)] * 18, max_bad_rows=1)
    assert 'record 1 (q1): has 15 relations, but `kg = "cpnet"` has 17' in message
    assert "9 bad rows among 9" in message
    assert "... and 4 more" in message


def test_mixed_choice_counts(tmp_path):
    rows = [question("q1", choices=THREE), question("q2")]
    assert "line 2 (q2): has 2 choices where earlier lines have 3; `num_choices` pads them" in refusal(tmp_path, rows)
    assert "line 1 (q1): has 3 choices, more than `num_choices = 2`" in refusal(tmp_path, rows, num_choices=2)


def test_the_suggested_max_bad_rows_is_enough(tmp_path):
    rows = [question(answerKey="E"), *questions(2)]
    assert "`max_bad_rows = 0.3334`" in refusal(tmp_path, rows, max_bad_rows=0.33)
    assert len(cache_of(tmp_path, rows, max_bad_rows=0.3334).rejects) == 1


def test_a_graph_count_that_does_not_fit(tmp_path):
    assert "graphs.pk has 4 graphs for 6 choices (3 questions)" in refusal(tmp_path, questions(3), [graph()] * 4)
    assert "graphs.pk has 0 graphs for 2 choices" in refusal(tmp_path, None, b"")


def test_unreadable_lines_are_not_left_out_when_their_graphs_are_in_doubt(tmp_path):
    rows = json_lines([b"{", question("q2"), b"{", question("q4")])
    message = refusal(tmp_path, rows, [graph()] * 6, max_bad_rows=1)
    assert "line 3: invalid JSON" in message
    assert "not clear which of the 6 graphs" in message


def test_a_title_line_owns_no_graphs(tmp_path):
    cache = cache_of(tmp_path, json_lines([b"Dev questions", question()]), [graph()] * 2, max_bad_rows=0.5)
    assert [list(origin.values())[1] for origin in cache.trace("dev", 0)] == [2, 1, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps([graph(), graph()])[:-40], "the graph file ends in the middle of a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "is a Git LFS pointer, not the data"),
        (gzip.compress(pickle.dumps([graph()] * 2), mtime=0), "the graph file is not a pickle"),
        (
            pickle.dumps(graph()) + pickle.dumps(graph(made=datetime.date.min)),
            "record 2 needs `datetime.date`, which is not",
        ),
        (
            pickle.dumps([graph(), graph(made=datetime.date.min)]),
            "record 2 needs `datetime.date`, which is not allowed",
        ),
        (pickle.dumps([graph(), graph(adj=graph()["adj"].tocsr())]), "record 2 needs `scipy.sparse._csr.csr_matrix`"),
        (pickle.dumps([graph(adj=graph()["adj"].tocsr())]), "must be a COO matrix"),
    ],
    ids=range(7),
)
def test_a_bad_graph_file(tmp_path, content, cause):
    message = refusal(tmp_path, None, content, max_bad_rows=1)
    assert "graphs.pk" in message
    assert cause in message


def test_a_missing_file_is_named_before_any_work(tmp_path):
    message = refusal(tmp_path, split={"keep_ids": "ids.txt"})
    assert f"`keep_ids` of split `dev` names {tmp_path / 'data' / 'ids.txt'}, which does not exist" in message
    assert not (tmp_path / "out").exists()


def test_a_split_without_questions(tmp_path):
    assert "statements.jsonl holds no questions" in refusal(tmp_path, b"\n\n", [graph()])
    message = refusal(tmp_path, split={"subsample": 0.5})
    assert "split `dev` has no questions left" in message
    assert "`subsample`" in message


@pytest.mark.parametrize("line", ["Q2", '"q2"', "q2,dev", "q1;q2"])
def test_a_near_miss_in_an_id_file_is_not_passed_over(tmp_path, line):
    (tmp_path / "ids.txt").write_text(f"q1\n{line}\n")
    message = refusal(tmp_path, questions(3), split={"drop_ids": "../ids.txt"})
    assert "ids.txt, line 2" in message
    assert 'but "q2" is' in message


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"kg": "umls"}, '`kg = "umls"` needs `relations`'),
        ({"split": {"keep_ids": "graphs.pk", "drop_ids": "graphs.pk"}}, "has both `keep_ids` and `drop_ids`"),
        ({"tokenizer": data.ROBERTA, "max_length": 5}, "`max_length` should be at least 6"),
        ({"tokenizer": "openai-community/gpt2"}, "is a GPT2Tokenizer. graph_qa needs one of the BERT"),
        ({"tokenizer": "./nowhere"}, "neither a folder nor a name on the Hugging Face Hub"),
        ({"tokenizer": "."}, "holds no tokenizer"),
    ],
)
def test_wrong_settings(tmp_path, keys, cause):
    assert cause in refusal(tmp_path, **keys)


@pytest.mark.parametrize(
    ("config", "cause"), [('{"tokenizer_class": "BertTokenizer"}', "has no vocabulary"), ("{", "cannot load")]
)
def test_a_broken_tokenizer_folder(tmp_path, config, cause):
    (tmp_path / "tokenizer_config.json").write_text(config)
    assert cause in refusal(tmp_path, tokenizer=str(tmp_path))


def test_a_title_and_two_joined_lines_do_not_pass_for_two_bad_questions(tmp_path):
    joined = json_lines([question("q3")]).strip() + json_lines([question("q4")]).strip()
    rows = json_lines([b"# dev", *questions(2), joined])
    assert "not clear which of the 8 graphs" in refusal(tmp_path, rows, [graph()] * 8, max_bad_rows=1)


def test_two_cut_lines_each_own_their_graphs(tmp_path):
    rows = json_lines([b'{"id": "q0", "quest', question("q1"), b"{", question("q3")])
    batch = whole(cache_of(tmp_path, rows, [graph((number, 20, 30, 40)) for number in range(8)], max_bad_rows=0.5))
    assert batch["concept_ids"][:, :, 1].tolist() == [[3, 4], [7, 8]]


def test_lack_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.kinds.graph_qa.graph_file.load_allowed", lambda *_: bytes(2**62))
    assert "memory ran out while reading a pickle" in refusal(tmp_path, None, [graph()] * 2)
