"""Byte-level BPE by the `fastokens` package, for the set-ups on which the tests show it to give the same ids."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from batchmill.columns.arrays import Ragged

_BEFORE_DIGITS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_AFTER_DIGITS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3_PATTERN = _BEFORE_DIGITS + r"\p{N}{1,3}" + _AFTER_DIGITS
QWEN_2_PATTERN = _BEFORE_DIGITS + r"\p{N}" + _AFTER_DIGITS
_STEPS_BEFORE_BYTES = [
    {"type": "Digits", "individual_digits": True},
    *(
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in (LLAMA_3_PATTERN, QWEN_2_PATTERN)
    ),
]


def is_tested_set_up(backend: Any) -> bool:
    model = backend.model
    if type(model).__name__ != "BPE" or type(backend.normalizer).__name__ not in ("NoneType", "NFC"):
        return False
    if model.dropout or model.byte_fallback or model.continuing_subword_prefix or model.end_of_word_suffix:
        return False
    if backend.pre_tokenizer is None:
        return False
    own = orjson.loads(backend.pre_tokenizer.__getstate__())  # as tokenizer.json has it
    *first, last = own.get("pretokenizers") or [own]
    return last["type"] == "ByteLevel" and len(first) <= 1 and all(step in _STEPS_BEFORE_BYTES for step in first)


class BytePairs:
    """Raises `ValueError` for a tokenizer or a text that the package refuses."""

    def __init__(self, backend: Any) -> None:
        # More threads would gain nothing beside the rest of a shard, and each keeps a cache of up to 100 MB.
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        from fastokens import Tokenizer

        # It refuses some of these steps, such as RoBERTa's, and none of them shapes a text's own ids.
        described = orjson.loads(backend.to_str()) | {"post_processor": None, "decoder": None}
        self._tokenizer = Tokenizer.from_json_str(orjson.dumps(described).decode())
        self._splits_special_tokens = backend.encode_special_tokens

    def encode(self, texts: Sequence[str]) -> Ragged:
        ids, offsets = self._tokenizer.encode_batch_flat(
            list(texts), add_special_tokens=False, split_special_tokens=self._splits_special_tokens
        )
        return Ragged(np.frombuffer(ids, "<u4").astype(np.int64), np.frombuffer(offsets, "<u8").astype(np.int64))
