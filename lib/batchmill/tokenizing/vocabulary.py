"""Counting in shards, and merging the counts. Items keep the order in which they first appear, which breaks ties."""

from collections.abc import Iterable

import numpy as np
import pyarrow
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Columns, Strings, strings
from batchmill.tokenizing.words.tokens import Tokens

FOLD_ITEMS = 500_000  # counts wait for a merge until there are this many, or as many as are merged already


def count_rows(tokens: Tokens) -> Columns:
    """Each `item`, and the `count` of rows that hold it."""
    ids, size = tokens.ids.values.astype(np.int64), len(tokens.spellings)
    pairs = np.sort(np.arange(len(tokens.ids)).repeat(tokens.ids.lengths) * size + ids)
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % max(size, 1), minlength=size)
    in_order = pc.unique(pyarrow.array(ids)).to_numpy()
    return {"item": tokens.spellings.take(in_order), "count": counts[in_order]}


def merge_counts(parts: Iterable[Columns]) -> Columns:
    """Memory follows the distinct items, not the number of parts."""
    held: list[Columns] = [{"item": strings([]), "count": np.zeros(0, np.int64)}]
    waiting = 0
    for part in parts:
        held.append(part)
        if (waiting := waiting + len(part["count"])) > max(FOLD_ITEMS, len(held[0]["count"])):
            held, waiting = [_folded(held)], 0
    return _folded(held)


def _folded(parts: list[Columns]) -> Columns:
    coded = pyarrow.concat_arrays([part["item"] for part in parts]).dictionary_encode()
    counts = np.zeros(len(coded.dictionary), np.int64)
    np.add.at(counts, coded.indices.to_numpy(), np.concatenate([part["count"] for part in parts]))
    return {"item": coded.dictionary, "count": counts}


def most_frequent(counts: Columns, most: int | None = None, min_count: int = 1) -> list[str]:
    order = np.argsort(-counts["count"], kind="stable")[:most]
    items: list[str] = counts["item"].take(order[counts["count"][order] >= min_count]).to_pylist()
    return items


def ids_in(vocabulary: Strings, spellings: Strings, unknown: int) -> Array:
    """The id of each spelling. Only the spellings are hashed into a table, as they are usually far fewer."""
    coded = spellings.dictionary_encode()
    places = pc.index_in(vocabulary, coded.dictionary).fill_null(-1).to_numpy()
    ids = np.full(len(coded.dictionary) + 1, unknown, np.int64)
    ids[places] = np.arange(len(places))
    found: Array = ids[coded.indices.to_numpy()]
    return found
