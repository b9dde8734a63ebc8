"""From the keys of `dedup` to the rows that it drops.

A row is named by one number: its group, and below that its row in the group. The groups of the other splits come
first, so a lower number is a row with a better claim to stay.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from batchmill.cache.origins import KEPT_NUMBER, KEPT_SOURCE
from batchmill.columns.arrays import Array, strings
from batchmill.columns.parts import view_part
from batchmill.pipeline.ranges import Extent, read_ranges, write_ranges
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, BlobRange, Output
from batchmill.tabular.asked import Asked
from batchmill.tabular.cleaning.fingerprints import ENTRY
from batchmill.tabular.index import DROPPED, read_rows
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.rewriting import rewrite_chunk

PAIRS, POSITIONS = "pairs", "positions"
PAIR = np.dtype([("later", "<i8"), ("first", "<i8")])
GROUP_BITS = 32
ROW_MASK = (1 << GROUP_BITS) - 1
SIMILAR = 0.8
LISTED_IN_A_PART = 1 << 20  # dropped rows


@dataclass(frozen=True)
class PairFacts:
    by_group: list[Extent]  # of the later row, for each group of `train`


@shard("tabular.match_keys")
def match_keys(out: Output, *, bucket: Sequence[BlobRange], first_of_train: int) -> PairFacts:
    """Pair each row with the first that shares a key. `bucket` has that of every group."""
    by_group = read_ranges(bucket, ENTRY)
    keys = np.concatenate([entries["key"] for entries in by_group])
    order = np.argsort(keys)
    is_repeat = np.append(False, keys[order[1:]] == keys[order[:-1]])
    shared = order[is_repeat | np.roll(is_repeat, -1)]  # most keys occur once

    entries = np.concatenate(by_group)[shared]
    groups = np.cumsum(list(map(len, by_group))).searchsorted(shared, side="right")
    rows = (groups << GROUP_BITS) + entries["row"]
    order = np.lexsort((rows, entries["check"], entries["key"]))
    entries, rows = entries[order], rows[order]
    starts_run = np.ones(len(rows), bool)
    starts_run[1:] = (entries["key"][1:] != entries["key"][:-1]) | (entries["check"][1:] != entries["check"][:-1])
    firsts = rows[starts_run][starts_run.cumsum() - 1]
    pairs = _distinct(rows[~starts_run], firsts[~starts_run])
    bounds = pairs["later"].searchsorted(np.arange(first_of_train, len(bucket)) << GROUP_BITS)
    return PairFacts(write_ranges(out, PAIRS, np.split(pairs, bounds)[1:]))


def _distinct(later: Array, first: Array) -> Array:
    """As sorted pairs."""
    order = np.lexsort((first, later))
    pairs = np.empty(len(order), PAIR)
    pairs["later"], pairs["first"] = later[order], first[order]
    is_new = np.ones(len(pairs), bool)
    is_new[1:] = pairs[1:] != pairs[:-1]
    return pairs[is_new]


@shard("tabular.confirm_pairs")
def confirm_pairs(out: Output, *, pairs: Sequence[BlobRange], shingles: Sequence[Blob | None], columns: int) -> None:
    """Keep those of one group's pairs that are similar in every column. For `exact`, there are no shingles."""
    joined = np.concatenate(read_ranges(pairs, PAIR))
    candidates = _distinct(joined["later"], joined["first"])
    if any(shingles):
        is_similar = _ShingleReader(shingles, columns).are_similar
        candidates = candidates[np.fromiter((is_similar(*pair) for pair in candidates.tolist()), bool)]
    out.part(PAIRS, {"later": candidates["later"], "first": candidates["first"]})


class _ShingleReader:
    def __init__(self, blobs: Sequence[Blob | None], columns: int) -> None:
        self._blobs = blobs
        self._columns = columns
        self._views: dict[int, Any] = {}
        self._sets_of = lru_cache(64)(self._read_sets)

    def are_similar(self, later: int, first: int) -> bool:
        cells = zip(self._sets_of(later), self._sets_of(first), strict=True)
        return all(len(one & other) >= SIMILAR * len(one | other) for one, other in cells)

    def _read_sets(self, row: int) -> list[set[int]]:
        first_cell = (row & ROW_MASK) * self._columns
        return [self._read_set(row >> GROUP_BITS, first_cell + column) for column in range(self._columns)]

    def _read_set(self, group: int, cell: int) -> set[int]:
        blob = self._blobs[group]
        assert blob
        with suppress(OSError, LookupError, ValueError):  # damage, which is reported below
            if group not in self._views:
                self._views[group] = view_part(blob.unchecked_path(), blob.rows)
            data = self._views[group]["bytes"].between(cell, cell + 1).values
            if xxh3_64_intdigest(data) >> 32 == self._views[group]["check"][cell]:
                return set(data.view(np.uint32).tolist())
        return set(blob.view()["bytes"].between(cell, cell + 1).values.view(np.uint32).tolist())


@dataclass(frozen=True)
class Group:
    places: Blob
    first_chunk: int  # among the chunks of all groups
    chunks: int
    pairs: Blob | None  # None in a split that loses nothing


@dataclass(frozen=True)
class DropFacts:
    by_chunk: list[list[Extent]]  # for each group of `train`: where each of its chunks finds the positions to drop


@shard("tabular.choose_duplicates")
def choose_duplicates(out: Output, *, groups: Sequence[Group], cause: str) -> DropFacts:
    """A row is dropped for a row that stays, so a chain of ever less similar rows cannot take them all.

    That needs the groups in order. Memory holds one group's pairs, and a byte for every row.
    """
    is_dropped = [bytearray(group.places.rows) for group in groups]
    places = [group.places.view() for group in groups]
    facts = DropFacts([])
    unlisted: list[Array] = []
    parts = 0
    for number, group in enumerate(groups):
        if group.pairs is None:
            continue
        chosen = _chosen(group.pairs, is_dropped)
        rows = chosen["later"] & ROW_MASK
        positions = places[number]["position"][rows].astype(np.int64)
        by_chunk = np.split(positions, places[number]["chunk"][rows].searchsorted(np.arange(1, group.chunks)))
        facts.by_chunk.append(write_ranges(out, f"{POSITIONS} {len(facts.by_chunk)}", by_chunk))
        unlisted.append(chosen)
        if sum(map(len, unlisted)) >= LISTED_IN_A_PART or group is groups[-1]:
            _list_dropped(out, f"{DROPPED} {parts}", np.concatenate(unlisted), groups, places, cause)
            unlisted = []
            parts += 1
    return facts


def _chosen(pairs: Blob, is_dropped: Sequence[bytearray]) -> Array:
    columns = pairs.view()
    chosen = []
    for later, first in zip(columns["later"].tolist(), columns["first"].tolist(), strict=True):
        flags = is_dropped[later >> GROUP_BITS]
        if not flags[later & ROW_MASK] and not is_dropped[first >> GROUP_BITS][first & ROW_MASK]:
            flags[later & ROW_MASK] = True
            chosen.append((later, first))
    return np.array(chosen, PAIR)


def _list_dropped(
    out: Output, name: str, pairs: Array, groups: Sequence[Group], places: Sequence[Any], cause: str
) -> None:
    """Each chunk is a source."""
    columns: dict[str, Any] = {"id": strings([""] * len(pairs)), "cause": strings([cause] * len(pairs))}
    for field, source, number in (("later", "source", "number"), ("first", KEPT_SOURCE, KEPT_NUMBER)):
        columns[source], columns[number] = np.zeros((2, len(pairs)), np.int64)
        group_of = pairs[field] >> GROUP_BITS
        for group in np.unique(group_of).tolist():
            chosen = np.flatnonzero(group_of == group)
            rows = pairs[field][chosen] & ROW_MASK
            columns[source][chosen] = groups[group].first_chunk + places[group]["chunk"][rows].astype(np.int64)
            columns[number][chosen] = places[group]["line"][rows]
    out.part(name, columns)


@shard("tabular.drop_duplicates")
def drop_duplicates(out: Output, *, chunk: Blob, positions: BlobRange, asked: Asked) -> IndexFacts:
    (dropped,) = read_ranges([positions], np.int64)
    gone = set(dropped.tolist())
    kept = [row for position, row in enumerate(read_rows(chunk, asked)) if position not in gone]
    return replace(rewrite_chunk(out, chunk, kept, asked), dropped_rows=len(gone))
