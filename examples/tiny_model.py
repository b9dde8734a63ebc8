"""A real BERT, small enough to train in seconds on a CPU."""

from typing import Any

import torch
from transformers import BertConfig, BertForMaskedLM

LEARNING_RATE = 5e-3


def tiny_bert(cache: Any) -> BertForMaskedLM:
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    # Without dropout, a checkpoint needs no state of torch's generator.
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return BertForMaskedLM(BertConfig(vocab_size=cache.info["vocab_size"], **sizes, **no_dropout))
