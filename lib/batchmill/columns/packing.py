"""Choosing which documents share a row of fixed length."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence


def best_fit(sizes: Sequence[int], room: int) -> list[list[int]]:
    """Longest first, each into the fullest row that it fits. Rows then go back to the order of their documents."""
    rows: list[list[int]] = []
    rows_by_gap: defaultdict[int, list[list[int]]] = defaultdict(list)  # a gap is the room that a row has left
    gaps: list[int] = []  # the keys of `rows_by_gap` that have rows, sorted
    for document in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        tightest = bisect_left(gaps, sizes[document])
        if tightest < len(gaps):
            gap = gaps[tightest]
            row = rows_by_gap[gap].pop()
            if not rows_by_gap[gap]:
                del gaps[tightest]
        else:
            gap = room
            row = []
            rows.append(row)
        row.append(document)
        gap -= sizes[document]
        if not rows_by_gap[gap]:
            insort(gaps, gap)
        rows_by_gap[gap].append(row)
    return sorted(map(sorted, rows))
