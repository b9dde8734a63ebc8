"""What NeuronBlocks' own scripts ask of the adapter."""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch

import batchmill
from batchmill.kinds.text import upstream
from tests.text.data import build

CHARS = {"cols": ["q_char"], "type": "CNNCharEmbedding", "dim": 4}
ROWS = [("text", "label"), ("a bc", "x"), ("a", "y"), ("bc a a", "x")]


class CellDict:
    """As much of NeuronBlocks' class as the adapter uses."""

    __module__ = "core.CellDict"

    def __init__(self, **_):
        self.cell_id_map = {}

    def add_cells(self, cells):
        self.cell_id_map = {cell: number for number, cell in enumerate(cells)}

    def cell_num(self):
        return len(self.cell_id_map)

    def decode(self, ids):
        return [list(self.cell_id_map)[number] for number in ids]

    def export_cell_dict(self):
        return vars(self)


@pytest.fixture(autouse=True)
def in_a_checkout(monkeypatch):
    for name in ("core", "core.CellDict"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    sys.modules["core.CellDict"].CellDict = CellDict


def conf(branch="text", chars=False, **changes):
    usual = {
        "problem_type": "classification",
        "tagging_scheme": None,
        "file_columns": {"q_text": 0, "label": 1},
        "object_inputs": {branch: ["q_text", "q_char"] if chars else ["q_text"]},
        "input_types": {"word": {"cols": ["q_text"]}} | ({"char": CHARS} if chars else {}),
        "answer_column_name": ["label"],
        "train_data_path": "train.tsv",
        "chunk_size": 2,
        "use_cache": True,
        "params": SimpleNamespace(),
    }
    return SimpleNamespace(**usual | changes)


def as_lists(columns):
    return {name: np.array(rows).tolist() for name, rows in columns.items()}


def test_each_pass_is_a_new_epoch_until_one_is_set(tmp_path):
    cache = build(tmp_path, [("text", "label"), *((f"w{n}", "x") for n in range(30))])
    batches, loader = upstream.Batches(cache, "train", 30, shuffle=True), cache.loader("train", 30, shuffle=True)

    def of_epoch(epoch):
        loader.set_epoch(epoch)
        return next(iter(loader))["text.word"].tolist()

    def passes():
        return [data["text"]["word"].tolist() for _ in range(2) for data, _, _ in batches]

    assert passes() == [of_epoch(0), of_epoch(1)] and of_epoch(0) != of_epoch(1)
    batches.set_epoch(5)
    assert passes() == [of_epoch(5)] * 2


def test_rows_are_unpadded_and_characters_have_their_settings(tmp_path):
    cache, settings = build(tmp_path, ROWS, chars=True, add_start_end=False), conf(chars=True)
    problem = upstream.Problem(cache, settings)
    data, lengths, target = problem.encode("train.tsv", settings.file_columns, min_sentence_len=0)
    a, b, c = map(cache.vocab["char"].index, "abc")
    assert as_lists(data["text"]) == {
        "q_text": [[4, 5], [4], [5, 4, 4]],
        "q_char": [[[a], [b, c]], [[a]], [[b, c], [a], [a]]],
    }
    assert as_lists(lengths["text"]) == {"sentence_length": [2, 1, 3], "word_length": [[1, 2], [1], [2, 1, 1]]}
    assert problem.decode(target["label"]) == ["x", "y", "x"]
    assert [as_lists(part[2]) for part in problem.get_encode_generator(settings)] == [{"label": [0, 1]}, {"label": [0]}]
    assert (problem.get_vocab_sizes(), problem.output_target_num()) == ({"word": 6, "char": 7}, 2)
    assert not settings.use_cache
    assert upstream.vocab_info(cache, settings.input_types)["char"]["type"] == "CNNCharEmbedding"


def test_tags_and_answers_are_decoded(tmp_path):
    cache = build(tmp_path, [("text", "label"), ("a b", "B O"), ("a", "B")], task="tagging", add_start_end=True)
    problem = upstream.Problem(cache, conf())
    _, lengths, _ = problem.encode("train.tsv")
    tags = {"label": cache.batch("train", [0, 1])["label"]}
    assert problem.decode(tags, lengths["target"]["label"]) == [["B", "O"], ["B"]]

    cache = build(
        tmp_path, [("passage", "s", "e"), ("a bc", 2, 4), ("d", 0, 1)], task="mrc", inputs="passage", target=["s", "e"]
    )
    problem = upstream.Problem(cache, conf("passage", answer_column_name=["s", "e"]))
    data, lengths, _ = problem.encode("train.tsv")
    scores = dict.fromkeys("se", torch.tensor([[0.1, 0.9], [0.1, 0.9]]))
    assert problem.decode(scores, lengths["passage"]["sentence_length"], data["passage"]) == ["bc", "d"]


def test_a_checkpoint_must_have_the_caches_ids(tmp_path):
    path = str(tmp_path / "model/problem.pkl")
    upstream.Problem(build(tmp_path, ROWS), conf()).export_problem(path)
    rows = [*ROWS, ("new", "x")]
    with pytest.raises(batchmill.InputError, match="other ids"):
        upstream.Problem(build(tmp_path, rows), conf()).load_problem(path)
    upstream.Problem(build(tmp_path, rows, vocab=path), conf()).load_problem(path)


def test_what_the_cache_cannot_follow_is_refused(tmp_path):
    cache = build(tmp_path, ROWS)
    with pytest.raises(batchmill.InputError, match="input types word, char"):
        upstream.Problem(cache, conf(chars=True))
    with pytest.raises(batchmill.InputError, match="--test_data_path"):
        upstream.Problem(cache, conf(params=SimpleNamespace(test_data_path="other.tsv")))
    with pytest.raises(batchmill.InputError, match="data_paths"):
        upstream.Problem(cache, conf()).encode("other.tsv")
