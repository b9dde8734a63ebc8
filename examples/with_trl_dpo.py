"""python examples/with_trl_dpo.py CACHE, for a chat cache with `task = "preference"` (needs `pip install trl`)"""

import copy
import sys
import tempfile
from typing import Any

import torch
from tiny_llama import tiny_llama
from torch.nn.utils.rnn import pad_sequence
from trl import DPOConfig, DPOTrainer

import batchmill

SIDES = ("chosen", "rejected")


def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """TRL wants all chosen texts, then all rejected ones, and a mask in place of labels."""

    def padded(key: str, fill: int) -> torch.Tensor:
        return pad_sequence([torch.tensor(row[f"{side}_{key}"]) for side in SIDES for row in rows], True, fill)

    precomputed = {key: torch.tensor([row[key] for row in rows]) for key in rows[0] if key.startswith("ref_")}
    return {
        "input_ids": padded("input_ids", 0),
        "attention_mask": padded("attention_mask", 0),
        "completion_mask": (padded("labels", -100) != -100).long(),
        **precomputed,
    }


class CachedDPOTrainer(DPOTrainer):
    """Takes `cache.hf_dataset` as it is."""

    def __init__(self, model: Any, ref_model: Any, args: DPOConfig, **others: Any) -> None:
        args.remove_unused_columns = False
        super().__init__(model, ref_model, args, data_collator=collate, **others)

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset


def train(path: str, epochs: int = 3) -> DPOTrainer:
    cache = batchmill.open(path)
    model = tiny_llama(cache)
    with tempfile.TemporaryDirectory() as folder:
        arguments = DPOConfig(folder, num_train_epochs=epochs, learning_rate=0.01, logging_strategy="epoch", bf16=False)
        trainer = CachedDPOTrainer(
            model,
            copy.deepcopy(model),
            arguments,
            train_dataset=cache.hf_dataset("train"),
            processing_class=cache.tokenizer,
        )
        trainer.train()
    return trainer


if __name__ == "__main__":
    train(sys.argv[1])
