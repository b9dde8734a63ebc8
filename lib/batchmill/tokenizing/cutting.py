"""Cutting many strings into words at once. The words are views of the strings' bytes."""

from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Ragged, Strings, as_strings


class Words(NamedTuple):
    distinct: Strings
    by_text: Ragged  # a row for each string, of indices into `distinct`


def utf8_of(texts: Strings) -> Ragged:
    _, offsets, data = texts.buffers()
    whole = Ragged(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64))
    return whole.between(texts.offset, texts.offset + len(texts))


def cut_before(utf8: Ragged, is_cut: Array) -> Words:
    """A word starts at each flagged byte, and at the first byte of each string."""
    is_edge = np.append(is_cut, False)
    is_edge[utf8.offsets] = True
    edges = np.flatnonzero(is_edge)
    numbered = as_strings(Ragged(utf8.values, edges)).dictionary_encode()
    return Words(numbered.dictionary, Ragged(numbered.indices.to_numpy(), edges.searchsorted(utf8.offsets)))
