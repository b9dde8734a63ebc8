"""Texts to ids with the characters of each, by a quicker way where the tokenizer allows it."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import pyarrow.compute as pc

from batchmill.columns.arrays import Ragged, strings
from batchmill.tokenizing.hub_encoding import SPANS, Backend, Pieces, pieces_of

_BEFORE_SPACE = re.compile("(?<=[!-~])(?= )")


def located_pieces(backend: Backend, texts: Sequence[str]) -> Pieces:
    """Most words repeat, so each distinct one is tokenized once."""
    if not texts or not _parts_before_spaces(backend):
        return pieces_of(backend, texts, SPANS)
    words_by_text = list(map(_BEFORE_SPACE.split, texts))
    words = strings(list(chain.from_iterable(words_by_text)))
    widths = Ragged.from_lengths(pc.utf8_length(words).to_numpy(), list(map(len, words_by_text)))
    starts = widths.values.cumsum() - widths.values
    starts -= starts[widths.offsets[:-1]].repeat(widths.lengths)
    numbered = words.dictionary_encode()
    distinct, numbers = pieces_of(backend, numbered.dictionary.to_pylist(), SPANS), numbered.indices.to_numpy()
    ids = distinct.ids.take(numbers)
    extents = Ragged(distinct.details, distinct.ids.offsets).take(numbers).values + starts.repeat(ids.lengths)[:, None]
    return Pieces(Ragged(ids.values, ids.offsets[widths.offsets]), extents)


def _parts_before_spaces(backend: Backend) -> bool:
    """GPT-2's pattern never joins a visible character to a space after it, unless an added token does."""
    own: Any = backend.pre_tokenizer
    *first, last = list(own) if type(own).__name__ == "Sequence" else [own]
    if backend.normalizer or any(type(step).__name__ != "Digits" for step in first):
        return False
    if type(last).__name__ != "ByteLevel" or last.add_prefix_space or not last.use_regex:
        return False
    added = backend.get_added_tokens_decoder().values()
    return not any(" " in token.content or token.rstrip or token.single_word for token in added)
