"""Cutting a long text into segments that give the same tokens.

That bounds the memory, since a tokenizer takes about 170 bytes for each character that it is given at once.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from batchmill.errors import BadRow

SEGMENT_CHARS = 1 << 16
MAX_UNCUT_CHARS = 1_000_000
CONTEXT_CHARS = 512  # on each side of a cut, for the check
TRIES = 4  # for each pattern below, at each cut
# Where to try a cut: before a space, and failing that, before a mark.
_WORD_ENDS = (re.compile(r"(?<=\S)\s"), re.compile(r"(?<=\w)\W"))


@dataclass(frozen=True)
class Segment:
    text: str
    start: int  # in the whole text


# Whether these segments give the tokens of the text that they are cut from.
GivesSame = Callable[[str, list[Segment]], bool]


@dataclass(frozen=True)
class _Cut:
    end: int
    next_start: int  # `end`, or past the space there, for a tokenizer that puts one before every text


def segments_of(text: str, gives_same: GivesSame) -> list[Segment]:
    """Tokenizers differ in where a text may be cut, so each cut is tried on the text around it."""
    segments = []
    start = 0
    for position in range(SEGMENT_CHARS, len(text) - SEGMENT_CHARS, SEGMENT_CHARS):
        if cut := _first_safe_cut(text, position, gives_same):
            check_uncut(cut.end - start)
            segments.append(Segment(text[start : cut.end], start))
            start = cut.next_start
    check_uncut(len(text) - start)
    return [*segments, Segment(text[start:], start)]


def check_uncut(length: int) -> None:
    """Refuse a stretch of this many characters if it is too long to tokenize at once."""
    if length > MAX_UNCUT_CHARS:
        raise BadRow(
            f"has {length:,} characters without a space or mark at which the tokenizer can pause, "
            f"past the limit of {MAX_UNCUT_CHARS:,}; split that text"
        )


def _first_safe_cut(text: str, position: int, gives_same: GivesSame) -> _Cut | None:
    for cut in _candidates(text, position):
        start = cut.end - CONTEXT_CHARS
        stop = cut.end + CONTEXT_CHARS
        before = Segment(text[start : cut.end], 0)
        after = Segment(text[cut.next_start : stop], cut.next_start - start)
        if gives_same(text[start:stop], [before, after]):
            return cut
    return None


def _candidates(text: str, position: int) -> Iterator[_Cut]:
    stop = position + SEGMENT_CHARS - CONTEXT_CHARS
    for pattern in _WORD_ENDS:
        for match in islice(pattern.finditer(text, position, stop), TRIES):
            yield _Cut(match.start(), match.start())
            if match[0].isspace():
                yield _Cut(match.start(), match.end())
