"""`score_model`, with a tiny model of random weights."""

import shutil

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertConfig, BertForMaskedLM, BertModel

import batchmill
from batchmill.kinds.graph_qa import scoring
from tests import support
from tests.graph_qa.data import TINY_TOKENIZER, lists, question, whole
from tests.graph_qa.triple_data import TRIPLES, build, exported, rebuilt_from_export, refusal, write

TOLERANCE = 1e-3
ROWS = [question(), question(stem="Why?", choices=["so", "Rivers"])]
MANY = [*TRIPLES, *((end, "relatedto", name) for end in ("fish", "water") for name in ("deep_ocean", "krill", "ab"))]


def save_model(folder, model_class=BertForMaskedLM, seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(vocab_size=105, max_position_embeddings=64, initializer_range=0.5, **sizes)
    model_class(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(TINY_TOKENIZER).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


def check_against_a_plain_loop(cache, folder):
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    names = cache.vocab["concept"]
    texts = [f"{row['question']['stem']} {one['text']}.".lower() for row in ROWS for one in row["question"]["choices"]]
    for context, record in zip(texts, exported(cache), strict=True):
        assert set(record["cid2score"]) == {-1, *record["concepts"].tolist()}
        for concept, score in record["cid2score"].items():
            text = context if concept == -1 else f"{context} {names[concept].replace('_', ' ')}."
            ids = tokenizer(text, return_tensors="pt")["input_ids"]
            assert score == pytest.approx(-model(ids, labels=ids).loss.item() * ids.numel(), abs=TOLERANCE)
        others = [record["cid2score"][concept] for concept in record["concepts"][~(record["qmask"] | record["amask"])]]
        assert others == sorted(others, reverse=True)


def test_scores_equal_a_plain_loop_and_order_the_nodes(tmp_path, model, monkeypatch):
    monkeypatch.setattr(scoring, "TEXTS_AT_ONCE", 7)
    monkeypatch.setattr(scoring, "BATCH_TOKENS", 70)
    cache = build(tmp_path, ROWS, MANY, score_model=model, max_node_num=6)
    check_against_a_plain_loop(cache, model)
    assert exported(cache)[0]["concepts"][:3].tolist() == [0, 5, 1]
    assert lists(whole(rebuilt_from_export(cache, max_node_num=6))) == lists(whole(cache))
    encoded = cache.encode(ROWS)
    torch.testing.assert_close(encoded["node_scores"], whole(cache)["node_scores"], atol=TOLERANCE, rtol=0)
    assert torch.equal(encoded["concept_ids"], whole(cache)["concept_ids"])


@support.needs_cuda
def test_scores_on_a_gpu(tmp_path, model):
    summary = support.build(write(tmp_path, ROWS, MANY, score_model=model), tmp_path / "out", device="cuda")
    hits = scoring.load_scorer.cache_info().hits
    cache = batchmill.open(summary.path)
    assert cache.encode(ROWS, device="cuda")["node_scores"].is_cuda
    assert scoring.load_scorer.cache_info().hits == hits + 1  # so the build had the model on the GPU too
    check_against_a_plain_loop(cache, model)


def test_scores_are_redone_only_for_new_questions_or_weights(tmp_path):
    def scored(rows, **keys):
        summary = support.build(write(tmp_path, rows, score_model="model", **keys), tmp_path / "out")
        return support.built_by_step(summary)["features"]

    save_model(tmp_path / "model")
    assert [scored(ROWS[:1]), scored(ROWS), scored(ROWS, max_node_num=3)] == [1, 1, 0]
    save_model(tmp_path / "model", seed=1)
    with pytest.raises(batchmill.InputError, match="has changed since the cache was built"):
        batchmill.open(tmp_path / "out" / tmp_path.name).encode(ROWS)
    assert scored(ROWS) == 1


def test_a_long_question_loses_its_start_and_not_the_concept(tmp_path, model):
    record, _ = exported(build(tmp_path, [question(stem="fish " * 500)], MANY, score_model=model))
    assert len(set(record["cid2score"].values())) == len(record["cid2score"])


def test_unfit_models_are_refused(tmp_path, model):
    assert "scores would be random" in refusal(tmp_path, score_model=save_model(tmp_path / "headless", BertModel))
    assert "has no model.safetensors" in refusal(tmp_path, score_model=TINY_TOKENIZER)
    shutil.copytree(model, tmp_path / "mute", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    assert "lacks the model's tokenizer" in refusal(tmp_path, score_model=str(tmp_path / "mute"))
