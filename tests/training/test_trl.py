import importlib
import shutil

import pytest
import torch

import batchmill
from batchmill.kind import EXAMPLES
from tests.processes import ROOT
from tests.text.data import jsonl

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Trains an example on the bundled conversations, and fails if anything tokenizes."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.syspath_prepend(ROOT / "examples")
    shutil.copytree(EXAMPLES / "chat", tmp_path, dirs_exist_ok=True)

    def run(script, keys):
        recipe = tmp_path / "recipe.toml"
        recipe.write_text(keys + "\n" + recipe.read_text())
        cache = batchmill.build(recipe, tmp_path / "out")
        for method in ("__call__", "apply_chat_template"):
            monkeypatch.setattr(type(cache.tokenizer), method, lambda *_, **__: pytest.fail("it tokenizes again"))
        torch.manual_seed(0)
        trainer = importlib.import_module(script).train(str(cache.path))
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        assert losses[-1] < 0.95 * losses[0]
        return cache, trainer

    return run


def rows_of(*matrices):
    return [tuple(map(tuple, rows)) for rows in zip(*(matrix.tolist() for matrix in matrices), strict=True)]


@pytest.mark.parametrize("pack", ["false", "true"])
def test_sft_trains_on_the_caches_own_labels(train, pack):
    cache, trainer = train("with_trl_sft", f"pack = {pack}")
    samples = len(trainer.train_dataset)
    trainer._train_batch_size = samples
    (served,) = trainer.get_train_dataloader()
    expected = cache.batch("train", range(samples))
    assert sorted(rows_of(*(served[key] for key in expected))) == sorted(rows_of(*expected.values()))


def test_dpo_trains_on_the_caches_own_targets(train, tmp_path):
    def said(text):
        return [{"role": "assistant", "content": text}]

    rows = [
        {"prompt": [{"role": "user", "content": "Where " * count}], "chosen": said("here"), "rejected": said("no, no")}
        for count in range(1, 13)
    ]
    (tmp_path / "chats.jsonl").write_text(jsonl(*rows))
    cache, trainer = train("with_trl_dpo", 'task = "preference"')
    served = trainer.data_collator([trainer.train_dataset[0], trainer.train_dataset[1]])
    batch = cache.batch("train", [0, 1])
    expected = [row[row != -100].tolist() for side in ("chosen", "rejected") for row in batch[f"{side}_labels"]]
    pairs = zip(served["input_ids"], served["completion_mask"], strict=True)
    assert [ids[mask == 1].tolist() for ids, mask in pairs] == expected
