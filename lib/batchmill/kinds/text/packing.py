"""Filling rows with whole documents, for causal language models."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchmill.columns.arrays import Ragged, run_indices
from batchmill.ops.devices import to_device
from batchmill.ops.ragged import offsets_of, row_sums, runs


def pack(rows: dict[str, Any], max_length: int) -> tuple[dict[str, Any], Ragged]:
    """Packed rows, with the lengths of their `documents`; and for each row the samples that it holds.

    Only a document longer than a row is split, and its pieces then count as documents.
    """
    lengths = rows["ids.lengths"].cpu().numpy()
    counts = -(-lengths // max_length)
    samples = np.arange(len(lengths)).repeat(counts)
    sizes = np.minimum(lengths[samples] - run_indices(np.zeros_like(counts), counts) * max_length, max_length)
    order = Ragged.from_rows(_best_fit(sizes.tolist(), max_length), np.int64)

    moved = to_device({"sizes": sizes, "order": order}, rows["ids"].device)
    documents = moved["sizes"][moved["order"]]
    ids = rows["ids"][runs(offsets_of(moved["sizes"])[moved["order"]], documents, len(rows["ids"]))]
    packed = {"ids": ids, "ids.lengths": row_sums(documents, moved["order.lengths"])}
    packed |= {"documents": documents, "documents.lengths": moved["order.lengths"]}
    return packed, Ragged(samples[order.values], order.offsets)


def _best_fit(sizes: Sequence[int], room: int) -> list[list[int]]:
    """Longest first, each into the fullest row that it fits. Rows then go back to the order of their documents."""
    rows: list[list[int]] = []
    with_gap: defaultdict[int, list[list[int]]] = defaultdict(list)
    gaps: list[int] = []  # the keys of `with_gap` that have rows, sorted
    for document in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        if (at := bisect_left(gaps, sizes[document])) < len(gaps):
            gap = gaps[at]
            row = with_gap[gap].pop()
            if not with_gap[gap]:
                del gaps[at]
        else:
            gap, row = room, []
            rows.append(row)
        row.append(document)
        if not with_gap[gap := gap - sizes[document]]:
            insort(gaps, gap)
        with_gap[gap].append(row)
    return sorted(map(sorted, rows))
