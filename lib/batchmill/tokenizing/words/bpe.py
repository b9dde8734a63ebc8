"""Byte-pair encoding by a merges file, with `</w>` on a word's last piece."""

import heapq
from collections.abc import Mapping
from pathlib import Path

from batchmill.errors import InputError, quoted
from batchmill.sources.lines import listed_names

Ranks = Mapping[tuple[str, ...], int]


def read_merges(path: Path, data: bytes) -> list[list[str]]:
    """The pairs, best first. The first line is a comment, unless it plainly is a pair."""
    lines = [(number, text.split()) for number, text in listed_names(path, data)]
    if lines and (lines[0][1][0].startswith("#") or len(lines[0][1]) != 2):
        del lines[0]
    for number, pair in lines:
        if len(pair) != 2:
            raise InputError(f"{path}, line {number}: a merge is two pieces, not {quoted(' '.join(pair))}")
    if not lines:
        raise InputError(f"{path} lists no merges. `bpe` should name a file with one pair a line.")
    return [pair for _, pair in lines]


def pieces_of(word: str, ranks: Ranks) -> list[str]:
    """Merge every occurrence of the best-ranked pair, left to right, until no pair is listed."""
    if not word:
        return []
    # A linked list and a heap, as a word may be a whole page without spaces. Merged-away pieces are empty.
    pieces = [*word[:-1], word[-1] + "</w>", ""]
    following, preceding = list(range(1, len(pieces) + 1)), list(range(-1, len(pieces)))
    heap: list[tuple[int, int]] = []

    def rank_at(left: int) -> int | None:
        return ranks.get((pieces[left], pieces[following[left]])) if left >= 0 and pieces[left] else None

    changed = list(range(len(word)))
    while True:
        for left in changed:
            if (rank := rank_at(left)) is not None:
                heapq.heappush(heap, (rank, left))
        if not heap:
            return list(filter(None, pieces))
        best, changed = heap[0][0], []
        while heap and heap[0][0] == best:
            if rank_at(left := heapq.heappop(heap)[1]) == best:
                right = following[left]
                pieces[left], pieces[right] = pieces[left] + pieces[right], ""
                following[left], preceding[following[right]] = following[right], left
                changed += preceding[left], left
