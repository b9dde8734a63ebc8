"""Counting in shards, and merging the counts. Items keep the order in which they first appear, which breaks ties."""

from collections.abc import Iterable

import numpy as np
import pyarrow
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Columns, Strings, strings
from batchmill.tokenizing.words.tokens import Tokens

FOLD_ITEMS = 500_000  # counts are merged once more than this many wait, and more than are merged already


def count_rows(tokens: Tokens) -> Columns:
    """Each `item`, and the `count` of rows that hold it."""
    ids = tokens.ids.values.astype(np.int64)
    size = len(tokens.spellings)
    # A row and an id are packed into one number, so that sorting brings a row's repeats together.
    pairs = np.sort(np.arange(len(tokens.ids)).repeat(tokens.ids.lengths) * size + ids)
    distinct_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    counts = np.bincount(distinct_pairs % max(size, 1), minlength=size)
    by_first_appearance = pc.unique(pyarrow.array(ids)).to_numpy()
    return {"item": tokens.spellings.take(by_first_appearance), "count": counts[by_first_appearance]}


def merge_counts(parts: Iterable[Columns]) -> Columns:
    """Add up the results of `count_rows`. Memory follows the distinct items, not the number of parts."""
    merged: Columns = {"item": strings([]), "count": np.zeros(0, np.int64)}
    waiting: list[Columns] = []
    waiting_items = 0
    for part in parts:
        waiting.append(part)
        waiting_items += len(part["count"])
        if waiting_items > max(FOLD_ITEMS, len(merged["count"])):
            merged = _summed([merged, *waiting])
            waiting = []
            waiting_items = 0
    return _summed([merged, *waiting])


def _summed(parts: list[Columns]) -> Columns:
    items = pyarrow.concat_arrays([part["item"] for part in parts]).dictionary_encode()
    counts = np.zeros(len(items.dictionary), np.int64)
    np.add.at(counts, items.indices.to_numpy(), np.concatenate([part["count"] for part in parts]))
    return {"item": items.dictionary, "count": counts}


def most_frequent(counts: Columns, most: int | None = None, min_count: int = 1) -> list[str]:
    order = np.argsort(-counts["count"], kind="stable")[:most]
    frequent_enough = order[counts["count"][order] >= min_count]
    items: list[str] = counts["item"].take(frequent_enough).to_pylist()
    return items


def ids_in(vocabulary: Strings, spellings: Strings, unknown: int) -> Array:
    """The id of each spelling. Only the spellings are hashed into a table, as they are usually far fewer."""
    coded = spellings.dictionary_encode()
    # Each word of the vocabulary writes its id at its place among the distinct spellings.
    # A word that is not among them gets the place -1, which is a spare slot at the end.
    places = pc.index_in(vocabulary, coded.dictionary).fill_null(-1).to_numpy()
    ids_of_distinct = np.full(len(coded.dictionary) + 1, unknown, np.int64)
    ids_of_distinct[places] = np.arange(len(places))
    ids: Array = ids_of_distinct[coded.indices.to_numpy()]
    return ids
