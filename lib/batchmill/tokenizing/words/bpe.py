"""Byte-pair encoding by a merges file, with `</w>` on a word's last piece."""

import heapq
from collections.abc import Mapping
from pathlib import Path

from batchmill.errors import InputError, quoted
from batchmill.sources.lines import listed_names

Ranks = Mapping[tuple[str, ...], int]  # by pair of pieces; the lowest is merged first


def read_merges(path: Path, data: bytes) -> list[list[str]]:
    """The pairs, best first. The first line is a comment, unless it plainly is a pair."""
    lines = [(number, text.split()) for number, text in listed_names(path, data)]
    if lines:
        _, first_fields = lines[0]
        if first_fields[0].startswith("#") or len(first_fields) != 2:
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
    # A word may be a whole page without spaces, so this uses a linked list and a heap. A pair goes by the index of
    # its left piece. A piece that is merged away becomes empty, and one more empty piece ends the list.
    pieces = [*word[:-1], word[-1] + "</w>", ""]
    following = list(range(1, len(pieces) + 1))
    preceding = list(range(-1, len(pieces)))
    heap: list[tuple[int, int]] = []  # each listed pair's rank and index

    def rank_at(left: int) -> int | None:
        if left < 0 or not pieces[left]:
            return None
        return ranks.get((pieces[left], pieces[following[left]]))

    new_pairs = list(range(len(word)))
    while True:
        for left in new_pairs:
            if (rank := rank_at(left)) is not None:
                heapq.heappush(heap, (rank, left))
        if not heap:
            return list(filter(None, pieces))
        best_rank = heap[0][0]
        new_pairs = []
        while heap and heap[0][0] == best_rank:
            _, left = heapq.heappop(heap)
            if rank_at(left) != best_rank:  # an earlier merge has taken one of its pieces
                continue
            right = following[left]
            pieces[left] = pieces[left] + pieces[right]
            pieces[right] = ""
            following[left] = following[right]
            preceding[following[right]] = left
            new_pairs += (preceding[left], left)
