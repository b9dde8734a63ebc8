"""BERT's tokenizer, which treats each word on its own, and a direct path for its words of printable ASCII.

Most of its time goes into normalizing characters and tracking their offsets. For such a word that comes down to
lowering its case and parting it at each mark, so the parts can go straight to the tokenizer's own WordPiece model.
"""

import re
import string
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Ragged, Strings
from batchmill.tokenizing.cutting import cut_before, utf8_of

KEPT_PARTS = 1 << 17  # whose ids are remembered from shard to shard, in about 30 MB
MAX_WORD_CHARS = 64  # longer words seldom repeat, and would swell that memory
MAX_ADDED_TOKENS = 1000  # one pattern looks for them all
_STEPS = ["BertNormalizer", "BertPreTokenizer", "WordPiece"]
_IS_MARK = np.isin(np.arange(256), list(string.punctuation.encode()))  # by byte


class WordIds(NamedTuple):
    ids: Ragged  # a row for each word
    starts: Array  # whether each id is the first of its part


def stops_at_spaces(backend: Any) -> bool:
    """BERT's tokenizer treats what stands between two spaces on its own, unless an added token reaches across."""
    steps = [type(step).__name__ for step in (backend.normalizer, backend.pre_tokenizer, backend.model)]
    if steps != _STEPS:
        return False
    return all(token.isascii() and token.isprintable() and " " not in token for token in _added_tokens(backend))


def _added_tokens(backend: Any) -> list[str]:
    return [token.content for token in backend.get_added_tokens_decoder().values()]


class PlainWords:
    """For a tokenizer that `stops_at_spaces`."""

    def __init__(self, backend: Any) -> None:
        model = backend.model
        self._ids_of_part = lru_cache(KEPT_PARTS)(lambda part: tuple([token.id for token in model.tokenize(part)]))
        self._lowers_case = backend.normalizer.lowercase
        self._added = _added_tokens(backend)

    def takes(self, words: Strings) -> Array:
        """Which words are short, printable ASCII without a space, and spell no added token."""
        if len(self._added) > MAX_ADDED_TOKENS:
            return np.zeros(len(words), bool)
        odd = "|".join(["[^!-~]", *(re.escape(token.lower()) for token in self._added)])
        is_odd = pc.match_substring_regex(pc.ascii_lower(words), odd).to_numpy(zero_copy_only=False)
        is_taken: Array = ~is_odd & (utf8_of(words).lengths <= MAX_WORD_CHARS)
        return is_taken

    def encode(self, words: Strings) -> WordIds:
        utf8 = utf8_of(pc.ascii_lower(words) if self._lowers_case else words)
        is_mark = _IS_MARK[utf8.values]
        parts = cut_before(utf8, is_mark | np.roll(is_mark, 1))
        distinct_ids = Ragged.of_integers(list(map(self._ids_of_part, parts.distinct.to_pylist())))
        by_part = distinct_ids.take(parts.by_text.values)
        starts = np.zeros(len(by_part.values), bool)
        starts[by_part.offsets[:-1]] = True
        return WordIds(Ragged(by_part.values, by_part.offsets[parts.by_text.offsets]), starts)
