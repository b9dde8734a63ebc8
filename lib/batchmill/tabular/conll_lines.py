"""The lines of a CoNLL file: which of them are words, and how they part into cells and sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from batchmill.errors import InputError

MAX_SENTENCE_BYTES = 16 << 20
_BLANKS = " \t\r\n"  # other spaces, such as the no-break one, can be words
_SPACES = re.compile(" +")
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_KNOWN_COMMENT = re.compile(r"# (?:[\w.-]+ = |newdoc\b|newpar\b)")


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]
    has_tabs: bool
    is_numbered: bool  # the first column counts the words. Only then can `#` or `3-4` there be no word


class Line(NamedTuple):
    number: int
    text: str  # with surrogates for bytes that are not UTF-8
    cells: list[str]


def blocks(path: Path, lines: Iterable[bytes]) -> Iterator[list[Line]]:
    """The runs of lines between blank ones and `-DOCSTART-`. Lines count from 1."""
    block: list[Line] = []
    size = 0
    for number, line in enumerate(lines, 1):
        text = line.decode(errors="surrogateescape").removeprefix("\ufeff").rstrip(_BLANKS)
        if text and not text.startswith("-DOCSTART-"):
            block.append(Line(number, text, _cells(text)))
            size += len(line)
        elif block:
            yield block
            block = []
            size = 0
        if size > MAX_SENTENCE_BYTES:
            raise InputError(
                f"{path} has a sentence of {len(block):,} lines or more, past the limit of "
                f"{MAX_SENTENCE_BYTES >> 20} MiB. Put a blank line after each sentence."
            )
    if block:
        yield block


def _cells(text: str) -> list[str]:
    """Between tabs, a word may hold a space."""
    if "\t" in text:
        return [cell.strip(" ") for cell in text.split("\t")]
    return _SPACES.split(text.lstrip(" "))


def word_lines(block: Sequence[Line], layout: Layout) -> list[Line]:
    if layout.is_numbered:
        return [line for line in block if not _is_aside(line)]
    comments = 0
    while comments < len(block) and _is_comment(block[comments], layout):
        comments += 1
    return list(block[comments:])


def counts_words(head: Sequence[Sequence[Line]]) -> bool:
    """Whether most of these lines start with their number in their sentence."""
    agreeing = total = 0
    for block in head:
        words = [line for line in block if not _is_aside(line)]
        total += len(words)
        agreeing += len([line for at, line in enumerate(words, 1) if line.cells[0] == str(at)])
    return 2 * agreeing > total


def _is_aside(line: Line) -> bool:
    return line.text.startswith("#") or bool(_RANGE_OR_EMPTY_NODE.fullmatch(line.cells[0]))


def _is_comment(line: Line, layout: Layout) -> bool:
    """Of a line above a sentence, in a file where `#` and hashtags are words too."""
    if not line.text.startswith("# "):
        return False
    fits = len(line.cells) == len(layout.names) and layout.has_tabs == ("\t" in line.text)
    return not fits or bool(_KNOWN_COMMENT.match(line.text))
