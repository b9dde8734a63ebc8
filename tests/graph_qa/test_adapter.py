"""What DRAGON's script asks of its data."""

import shutil
import sys
from argparse import Namespace

import pytest
import torch

import batchmill
from batchmill.kinds.graph_qa import upstream
from batchmill.kinds.graph_qa.kind import KIND

LM_INPUTS, LM_LABELS, INPUTS, EDGE_TYPES, TRIPLES = 2, 3, 4, 14, 15  # places in DRAGON's tuple
FLAGS = {
    **{"max_seq_len": 16, "max_node_num": 12, "inhouse": False, "n_train": -1, "subsample": 1.0},
    **{"seed": 3, "resume_checkpoint": None, "mlm_task": 1.0, "mlm_probability": 0.15, "span_mask": False},
    **{"link_task": 1.0, "link_drop_max_count": 100, "link_drop_probability": 0.5},
    **{"link_drop_probability_in_which_keep": 0.2, "link_negative_sample_size": 7},
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dragon")
    recipe = shutil.copytree(KIND.example, folder / "data") / "recipe.toml"
    test = '\n[splits.test]\nstatements = "dev.statement.jsonl"\ngraphs = "dev.graph.adj.pk"\nlimit = 4\n'
    recipe.write_text(recipe.read_text() + test)
    return batchmill.build(recipe, folder / "caches", device="cpu")


def dataset_of(cache, **flags):
    args = Namespace(data_dir=cache.path, **FLAGS | flags)
    options = {"batch_size": 5, "eval_batch_size": 6, "device": ("cpu", "cpu"), "model_name": "unused", "kg": "umls"}
    return upstream.DRAGON_DataLoader(args, *["unused"] * 6, **options)


def qids(batches):
    return [qid for batch in batches for qid in batch[0]]


def order(cache, epoch):
    loader = cache.loader("train", 5, shuffle=True, seed=3, world_size=1)
    loader.set_epoch(epoch)
    return [qid for batch in loader for qid in batch["qids"]]


def triples(batch):
    return sum(len(heads) for question in batch[TRIPLES] for heads, _, _ in question)


def test_each_pass_is_the_next_epoch_until_one_is_set(cache):
    batches = upstream.Batches(cache, "train", 5, shuffle=True, seed=3)
    iter(batches)
    assert qids(batches) == order(cache, 0) != order(cache, 1) == qids(batches)
    batches.set_eval_end_task_mode(True)
    assert [qids(batches), qids(batches)] == [order(cache, 1), order(cache, 2)]
    batches.set_epoch(7)
    assert qids(batches) == qids(batches) == order(cache, 7)


def test_the_dataset_has_what_the_script_uses(cache, monkeypatch):
    dataset = dataset_of(cache)
    assert (dataset.train_size(), dataset.final_num_relation, len(dataset.id2relation)) == (24, 5, 3)
    assert qids(dataset.train(steps=-1, local_rank=-1)) == order(cache, 0)
    short = dataset.train(steps=2, local_rank=-1)
    assert (len(short), qids(short)) == (2, order(cache, 1)[:10])
    assert qids(dataset.train()) == order(cache, 2)

    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = dataset_of(cache)
    assert (dataset.train_size(), qids(dataset.train())) == (12, order(cache, 0)[1::2])
    assert (len(qids(dataset.dev())), len(qids(dataset.test()))) == (6, 4)


def test_the_size_of_the_tokenizer_needs_no_transformers(cache, monkeypatch):
    size = len(cache.tokenizer)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert len(dataset_of(cache).tokenizer) == size


def test_a_resumed_run_goes_on_with_the_next_epoch(cache, caplog):
    assert qids(dataset_of(cache, resume_checkpoint="runs/model.pt.4").train()) == order(cache, 5)
    assert qids(dataset_of(cache, resume_checkpoint="best.pt").train()) == order(cache, 0)
    assert "best.pt does not end in its epoch" in caplog.text


def test_a_resumed_run_evaluates_on_the_targets_of_an_unbroken_one(cache):
    def targets(batches):
        return [batch[LM_LABELS].tolist() for batch in batches]

    unbroken = dataset_of(cache).dev()
    first, second = targets(unbroken), targets(unbroken)
    assert targets(dataset_of(cache, resume_checkpoint="model.pt.0").dev()) == second != first


def test_evaluation_has_targets_in_pre_training(cache, caplog):
    dev = dataset_of(cache).dev()
    for is_end_task in (False, True, False, True):
        dev.set_eval_end_task_mode(is_end_task)
        (batch,) = dev
        assert (batch[LM_LABELS] >= 0).any()
        assert triples(batch)
        assert torch.equal(batch[LM_INPUTS], batch[INPUTS]) == is_end_task
    assert "twice" not in caplog.text


@pytest.mark.parametrize("mlm_task", [0, 1])
@pytest.mark.parametrize("link_task", [0, 1])
def test_a_task_without_weight_leaves_its_inputs_whole(cache, mlm_task, link_task):
    (batch,) = dataset_of(cache, mlm_task=mlm_task, link_task=link_task).dev()
    edges = sum(len(types) for question in batch[EDGE_TYPES] for types in question)
    assert torch.equal(batch[LM_INPUTS], batch[INPUTS]) == (not mlm_task)
    assert (edges == len(cache.batch("dev", range(6))["edge_type"])) == (not link_task)


@pytest.mark.parametrize("flag", [{"max_seq_len": 100}, {"inhouse": True}, {"n_train": 9}, {"subsample": 0.5}])
def test_a_flag_that_the_cache_contradicts_is_refused(cache, flag):
    with pytest.raises(batchmill.InputError, match=f"--{min(flag)} is .*, and the cache has"):
        dataset_of(cache, **flag)
