"""A language model small enough to train in seconds. Use your own in its place."""

from transformers import LlamaConfig, LlamaForCausalLM

from batchmill.api.reader import Cache


def tiny_llama(cache: Cache) -> LlamaForCausalLM:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(cache.tokenizer), **sizes))
