import pickle
import sys

import pytest
import torch
from transformers import AutoTokenizer

import batchmill
from batchmill.kind import EXAMPLES
from batchmill.kinds import BUNDLED
from tests.support import snapshot
from tests.text.data import jsonl

TOKENIZER = EXAMPLES / "region_text/tokenizer"
TEXTS = ["the goat stands near the river", "a frog", "camel deer", "what is near the tree", "goat"]
TEXT_KEYS = ("input_ids", "text.word", "language_tokens", "chosen_input_ids", "ques")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")


def build(folder, rows, keys):
    (folder / "rows.jsonl").write_text(jsonl(*rows))
    (folder / "recipe.toml").write_text(f'{keys}\n[splits.train]\nfiles = "rows.jsonl"\n')
    return batchmill.build(folder / "recipe.toml", folder / "out")


def assert_unpadded(values, padded):
    """Each list is the start of the batch's row."""
    if isinstance(values, list):
        for own, row in zip(values, padded[: len(values)], strict=True):
            assert_unpadded(own, row)
    else:
        assert values == padded


@pytest.mark.parametrize("kind", BUNDLED)
def test_every_kind_gives_its_batches_text(tmp_path, kind):
    cache = batchmill.build(EXAMPLES / kind, tmp_path / "out")
    before = snapshot(cache.path)
    dataset = cache.hf_dataset("train")
    assert set(TEXT_KEYS) & set(dataset.column_names)
    assert not {"image", "img_feat", "edge_type", "concept_ids"} & set(dataset.column_names)
    for row, batch in zip(dataset, cache.loader("train", 1), strict=True):
        for key in row.keys() & batch.keys():
            assert_unpadded(row[key], batch[key][0] if isinstance(batch[key], list) else batch[key][0].tolist())
        for key in {"attention_mask", "input_mask"} & row.keys():
            assert "0" not in str(row[key])
        if "ques" in row:
            assert list(map(len, row["ques"])) == row["ques_len"]
    assert len(dataset.map(lambda _: {"more": 1})) == len(dataset)
    assert snapshot(cache.path) == before


ANSWERS = [{"question": text, "passage": "a goat", "start": 2, "answer": "goat"} for text in TEXTS]
TAGS = [{"text": text.split(), "label": [word[0] for word in text.split()]} for text in TEXTS]
PAIRS = [{"source": text, "target": other} for text, other in zip(TEXTS, TEXTS[1:] + TEXTS[:1], strict=True)]
MRC = 'kind = "text"\ntask = "mrc"\ninputs = ["question", "passage"]\ntarget = { start = "start", text = "answer" }\n'
ON_THE_LEFT = 'tokenizer = "left"\n'


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (ANSWERS, MRC),
        (ANSWERS, MRC + ON_THE_LEFT),
        (TAGS, 'kind = "text"\ntask = "tagging"\n' + ON_THE_LEFT),
        (TAGS, 'kind = "text"\ntask = "tagging"'),
        (PAIRS, 'kind = "text_pairs"\ncarry = ["source"]\n' + ON_THE_LEFT),
        (PAIRS, 'kind = "text_pairs"\ntask = "embedding"\ninputs = ["source", "target"]\n' + ON_THE_LEFT),
    ],
)
def test_a_row_equals_a_batch_of_one(tmp_path, rows, keys):
    AutoTokenizer.from_pretrained(TOKENIZER, padding_side="left").save_pretrained(tmp_path / "left")
    cache = build(tmp_path, rows, keys)
    alone = [
        {key: values[0].tolist() if torch.is_tensor(values) else values[0] for key, values in batch.items()}
        for batch in cache.loader("train", 1)
    ]
    assert cache.hf_dataset("train").to_list() == alone


def test_characters_lose_their_padding_too(tmp_path):
    cache = build(tmp_path, TAGS, 'kind = "text"\ntask = "tagging"\nchars = true\nadd_start_end = false')
    for row, text in zip(cache.hf_dataset("train"), TEXTS, strict=True):
        assert list(map(len, row["text.char"])) == list(map(len, text.split()))


def test_packed_rows_list_their_documents(tmp_path):
    keys = f'kind = "text"\ntask = "lm"\ntokenizer = "{EXAMPLES}/text_pairs/tokenizer"\n'
    cache = build(
        tmp_path, [{"text": text} for text in TEXTS], keys + 'objective = "causal"\npack = true\nmax_length = 30'
    )
    documents = []
    for row in cache.hf_dataset("train"):
        assert row["position_ids"] == [place for length in row["seq_lengths"] for place in range(length)]
        documents += [ids.tolist() for ids in torch.tensor(row["input_ids"]).split(row["seq_lengths"])]
    assert sorted(documents) == sorted(cache.tokenizer(TEXTS)["input_ids"])


def test_the_file_is_mapped_and_reused_but_never_stale(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    rows = [{"text": text} for text in TEXTS * 40]
    keys = f'kind = "text"\ntask = "lm"\ntokenizer = "{TOKENIZER}"\n'
    cache = build(tmp_path, rows, keys)
    first = cache.hf_dataset("train")
    written = snapshot(tmp_path / "datasets")
    assert len(first) == len(rows) and len(pickle.dumps(first)) < first.data.nbytes / 4
    assert cache.hf_dataset("train").to_list() == first.to_list()
    assert snapshot(tmp_path / "datasets") == written
    assert build(tmp_path, rows, keys + "[augment]\nmask_prob = 0.9").hf_dataset("train").to_list() != first.to_list()


def test_refusals(tmp_path, monkeypatch):
    (tmp_path / "photos/cats").mkdir(parents=True)
    (tmp_path / "photos/cats/a.png").write_bytes(next((EXAMPLES / "image_text").rglob("*.png")).read_bytes())
    (tmp_path / "photos.toml").write_text('kind = "image_text"\ntask = "imagenet"\n[splits.train]\nimages = "photos"')
    cache = batchmill.build(tmp_path / "photos.toml", tmp_path / "out")
    with pytest.raises(batchmill.InputError, match="has no text"):
        cache.hf_dataset("train")
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(batchmill.BatchmillError, match="pip install datasets"):
        cache.hf_dataset("train")
