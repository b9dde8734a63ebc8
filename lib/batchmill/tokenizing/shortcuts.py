"""When a quicker way to a tokenizer's ids is taken, and the check that it gives the same.

A sample of every call is tokenized by the backend too. If that differs, the shortcut is given up for this backend.
Each function here returns None where the backend has to do the work.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged, Strings
from batchmill.errors import log
from batchmill.tokenizing.byte_pairs import BytePairs, is_tested_set_up
from batchmill.tokenizing.word_piece import PlainWords

LEAST_CHARS = 50_000  # of a call, to be worth loading `fastokens`
LEAST_WORDS = 200  # of a call, to be worth the direct path's own steps
SAMPLE_STEP = 256  # one in so many texts or words is checked
SAMPLE_CHARS = 1000  # of each such text


@dataclass(frozen=True)
class TakenWords:
    is_taken: Array  # for each word that was offered
    ids: Ragged  # a row for each that was taken
    starts: Array  # whether each id starts a word, as the tokenizer counts words


class _Shortcuts:
    def __init__(self, backend: Any) -> None:
        self.is_trusted = True
        self._backend = backend

    @cached_property
    def plain_words(self) -> PlainWords:
        return PlainWords(self._backend)

    @cached_property
    def byte_pairs(self) -> BytePairs:
        return BytePairs(self._backend)

    def check(self, sample: Sequence[str], ids: Ragged) -> None:
        encodings = self._backend.encode_batch_fast(sample, add_special_tokens=False)
        expected = Ragged.of_integers([encoding.ids for encoding in encodings])
        if not (np.array_equal(ids.offsets, expected.offsets) and np.array_equal(ids.values, expected.values)):
            self.give_up("gave other ids for a sample")

    def give_up(self, cause: str) -> None:
        self.is_trusted = False
        log.warning("The quicker way to tokenize %s, so the tokenizer itself is used from here on.", cause)


_shortcuts_of: Callable[[Any], _Shortcuts] = lru_cache(1)(_Shortcuts)  # a backend is never changed once it is used


def plain_words(backend: Any, words: Strings) -> TakenWords | None:
    """For a backend that `stops_at_spaces`."""
    if len(words) < LEAST_WORDS or not (own := _shortcuts_of(backend)).is_trusted:
        return None
    is_taken = own.plain_words.takes(words)
    taken = words.filter(is_taken)
    encoded = own.plain_words.encode(taken)
    sample = np.arange(0, len(taken), SAMPLE_STEP)
    own.check(taken.take(sample).to_pylist(), encoded.ids.take(sample))
    return TakenWords(is_taken, encoded.ids, encoded.starts) if own.is_trusted else None


def byte_pair_ids(backend: Any, texts: Sequence[Any]) -> Ragged | None:
    """`texts` are all strings, or all runs of words, which are left to the backend."""
    if not isinstance(texts[0], str) or sum(map(len, texts)) < LEAST_CHARS or not is_tested_set_up(backend):
        return None
    own = _shortcuts_of(backend)
    if not own.is_trusted:
        return None
    sample = [text[:SAMPLE_CHARS] for text in texts[::SAMPLE_STEP]]
    try:
        ids = own.byte_pairs.encode([*sample, *texts])
    except (ValueError, ImportError) as error:  # the light install has no `fastokens`
        own.give_up(f"failed ({error})")
        return None
    own.check(sample, ids.between(0, len(sample)))
    return ids.between(len(sample), len(ids)) if own.is_trusted else None
