"""From the target cells of an mrc row to the characters of its passage that the answer covers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from batchmill.errors import BadRow, quoted
from batchmill.kinds.text.values import single_value
from batchmill.tabular.cells import Cell, is_empty
from batchmill.tabular.spellings import plain_spelling

_OFFSET = re.compile(r"([-+]?[0-9]{1,18})(?:\.0*)?")  # pandas writes 4.0 in a column with gaps
_NO_SPAN = {("", ""), ("-1", "-1"), ("-1", ""), ("-1", "0"), ("0", "0")}  # the starts and ends that mean no answer
_NO_START = ("", "-1", "0")  # beside an empty text


class Answer(NamedTuple):
    start: int
    end: int
    text: str | None
    matches: bool  # the text is what the offsets cover


NO_ANSWER = Answer(-1, -1, "", matches=True)


@dataclass(frozen=True)
class AnswerReading:
    """The columns that hold an answer. It has an end, a text, or both."""

    start: str
    end: str | None
    text: str | None
    may_be_absent: bool


def answer_of(cells: Mapping[str, Cell], passage: str, reading: AnswerReading) -> Answer:
    """Raises `BadRow`."""
    is_absent = _is_absent(cells, reading)
    if is_absent and reading.may_be_absent:
        return NO_ANSWER
    try:
        return _present_answer(cells, passage, reading)
    except BadRow as error:
        advice = "; if the question has no answer, set `unanswerable = true`" if is_absent else ""
        raise BadRow(f"{error}{advice}") from None


def _is_absent(cells: Mapping[str, Cell], reading: AnswerReading) -> bool:
    """All columns must agree. A text beside -1 is an answer that was searched for and not found."""
    if reading.text and not is_empty(_first(cells[reading.text])):
        return False
    start = plain_spelling(_first(cells[reading.start]).strip())
    if not reading.end:
        return start in _NO_START
    end = plain_spelling(_first(cells[reading.end]).strip())
    return (start, end) in _NO_SPAN


def _present_answer(cells: Mapping[str, Cell], passage: str, reading: AnswerReading) -> Answer:
    if reading.end:
        return _between_offsets(cells, passage, reading.start, reading.end, reading.text)
    assert reading.text
    return _at_offset(cells, passage, reading.start, reading.text)


def _between_offsets(
    cells: Mapping[str, Cell], passage: str, start_column: str, end_column: str, text_column: str | None
) -> Answer:
    written_start = single_value(cells[start_column], start_column)
    written_end = single_value(cells[end_column], end_column)
    text = single_value(cells[text_column], text_column) if text_column else None
    start = _offset(written_start, start_column)
    if not text_column and passage.startswith(written_end, start) and not _OFFSET.fullmatch(written_end):
        raise BadRow(
            f"`{end_column}` is {quoted(written_end)}, which is no character offset; for an answer's text, "
            f'set `target = {{ start = "{start_column}", text = "{end_column}" }}`'
        )
    end = _offset(written_end, end_column)
    if start < 0 or end > len(passage):
        raise BadRow(f"the answer from {start} to {end} leaves the passage of {len(passage)} characters")
    if start >= end:
        raise BadRow(f"the answer from {start} to {end} covers no token; the end is exclusive")
    return Answer(start, end, text, matches=text in (None, passage[start:end].strip()))


def _at_offset(cells: Mapping[str, Cell], passage: str, start_column: str, text_column: str) -> Answer:
    start = _offset(single_value(_first(cells[start_column]), start_column), start_column)
    written = _first(cells[text_column])
    text = single_value(written, text_column)
    if not 0 <= start < len(passage):
        raise BadRow(f"`{start_column}` is {start}, which is outside the passage of {len(passage)} characters")
    if passage.startswith(written, start):  # the offset counts any spaces that the text starts with
        start += written.index(text)
    if not passage.startswith(text, start):
        found = passage[start : start + len(text)]
        raise BadRow(
            f"`{text_column}` is {quoted(text)}, but at `{start_column}` {start} the passage has {quoted(found)}; "
            f"{_true_place(text, passage, start)}"
        )
    return Answer(start, start + len(text), text, matches=True)


def _true_place(text: str, passage: str, start: int) -> str:
    before = passage.rfind(text, 0, start + len(text))
    after = passage.find(text, start)
    places = [place for place in (before, after) if place >= 0]
    if not places:
        return "the text is nowhere in it"
    nearest = min(places, key=lambda place: abs(place - start))
    return f"the text stands at {nearest}, in characters from 0"


def _first(cell: Cell) -> str:
    """Of several annotators' answers, the first counts."""
    if not cell:
        return ""
    return cell if isinstance(cell, str) else cell[0]


def _offset(value: str, column: str) -> int:
    if match := _OFFSET.fullmatch(value):
        return int(match[1])
    raise BadRow(f"`{column}` is {quoted(value)}, which is no character offset")
