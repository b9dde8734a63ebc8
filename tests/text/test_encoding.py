"""New rows to a batch, and a model's output back to labels."""

import shutil
from itertools import product

import pandas
import pytest
import torch

import batchmill
from tests.support import plain
from tests.text.data import FILMS, TINY_BERT, build, jsonl, listed, tensors

ROWS = [
    {"text": " A hungry goat, Dr. Low. ", "pos": "D A N T N", "label": "O O X O X", "n": 0.5, "s": 3, "e": 9},
    {"text": "the trout", "pos": "D N", "label": "O X", "n": 2, "s": 4, "e": 9},
]
MRC = {"task": "mrc", "inputs": {"passage": "text"}, "target": ["s", "e", "pos"]}
RECIPES = [
    {"lowercase": True, "chars": True, "stopwords": "stop", "min_length": 3},
    {"task": "regression", "target": "n", "bpe": "merges"},
    {"task": "tagging", "features": {"pos": {"text": "pos"}}, "add_start_end": True},
    MRC,
    MRC | {"tokenizer": TINY_BERT},
    {"task": "tagging", "tokenizer": TINY_BERT, "fixed_length": 20},
    {"task": "lm", "tokenizer": TINY_BERT},
]


@pytest.mark.parametrize("keys", RECIPES)
def test_encode_equals_the_build_and_needs_no_inputs(tmp_path, keys, torch_only):
    files = {"train.jsonl": jsonl(*ROWS), "stop": "the", "merges": "#\nt r"}
    path = build(tmp_path, files, **keys).path
    shutil.rmtree(tmp_path / "data")
    cache = batchmill.open(path)
    expected = plain(tensors(cache))
    assert plain(cache.encode(ROWS)) == expected
    assert plain(cache.encode(pandas.DataFrame(ROWS).rename(columns=str.upper))) == expected
    assert list(expected) == list(cache._contents.split("train").batch_keys)
    torch_only()
    assert plain(cache.encode(ROWS)) == expected


def test_encode_without_targets_and_with_faults(tmp_path):
    cache = build(tmp_path, FILMS)
    assert listed(cache.encode([{"text": "good news"}])) == {"text.word": [[1, 5, 3, 2]], "text.length": [4]}
    for rows, message in (
        ([{"text": "a"}, {"review": "a"}], r'rows\[1\]: has no column `text`; it has "review"'),
        (pandas.DataFrame({"text": ["a", None]}), r"rows\[1\]: `text` is missing or null"),
        ([{"text": "a", "label": "pos"}, {"text": "a"}], r"rows\[1\]: the target `label` is empty"),
        ([{"text": "a", "label": "mixed"}], r'rows\[0\]: the label "mixed"'),
    ):
        with pytest.raises(batchmill.InputError, match=message):
            cache.encode(rows)


def test_decoding_labels_and_numbers(tmp_path):
    cache = build(tmp_path, FILMS)
    assert cache.decode([1, 0]) == cache.decode(torch.tensor([[0.1, 3], [2, -1]], requires_grad=True)) == ["pos", "neg"]
    for output in ([2], [-1], [0.7], torch.zeros(2, 3), "pos"):
        with pytest.raises(batchmill.InputError, match="`output`"):
            cache.decode(output)
    numbers = build(tmp_path, [FILMS[0], ("a", 1)], task="regression")
    assert numbers.decode(torch.tensor([[0.5], [2.0]])) == numbers.decode([0.5, 2]) == [0.5, 2]


@pytest.mark.parametrize("keys", [{}, {"add_start_end": True}, {"add_start_end": True, "fixed_length": 7}])
def test_decoding_gives_a_tag_for_each_word(tmp_path, keys):
    cache = build(tmp_path, {"train.jsonl": jsonl(*ROWS)}, task="tagging", **keys)
    batch = tensors(cache)
    assert cache.decode(batch["label"].clamp(min=1), batch) == [row["label"].split() for row in ROWS]
    with pytest.raises(batchmill.InputError, match="needs the batch"):
        cache.decode(batch["label"])


@pytest.mark.parametrize("keys", [{"min_length": 4}, {"tokenizer": TINY_BERT}])
def test_decoding_mrc_finds_the_best_span_of_the_passage(tmp_path, keys):
    cache, generator = build(tmp_path, {"train.jsonl": jsonl(*ROWS)}, **MRC, **keys), torch.Generator().manual_seed(0)
    for positions in ([0, 1], [1]) * 20:
        batch = cache.batch("train", positions)
        starts, ends = torch.randn(2, *batch["passage.offsets"].shape[:2], generator=generator)
        expected = []
        for row, offsets in enumerate(batch["passage.offsets"].tolist()):
            real = [at for at, (_, end) in enumerate(offsets) if end]
            _, first, last = max((starts[row, a] + ends[row, b], a, b) for a, b in product(real, real) if a <= b)
            expected.append(batch["passage.text"][row][offsets[first][0] : offsets[last][1]])
        assert cache.decode((starts, ends), batch) == expected
