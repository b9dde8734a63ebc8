"""RFC 4180 records. The csv module is not used: one stray quote makes it swallow rows, and its size limit is global."""

import codecs
import functools
import re
from collections.abc import Iterable, Iterator
from itertools import repeat

from batchmill.errors import BadRow
from batchmill.sources.lines import MAX_LINE_BYTES

# What stands between a cell's quotes, where a quote is doubled.
# Without `|(?!)`, Python before 3.11.5 does not step back from a possessive repetition that fails halfway.
INSIDE_QUOTES = r'[^"]*+(?:""[^"]*+|(?!))*+'

# A record's bytes, and how many lines they span. There is one for each row, and a plain tuple is the quickest to make.
Record = tuple[bytes, int]


def records(lines: Iterable[bytes], delimiter: str | None) -> Iterator[Record]:
    """Join the lines that a quoted cell spans. Without a CSV's delimiter, every line is a record.

    A quote that is never properly closed joins nothing, so it spoils only its own line.
    """
    if delimiter:
        return _quoted_records(lines, delimiter)
    return _each_alone(lines)


def csv_cells(record: str, delimiter: str) -> list[str]:
    """The cells of one record, which has no line ending."""
    if '"' not in record:
        return record.split(delimiter)
    return _around_one_quoted(record, delimiter) or _matched_cells(record, delimiter)


def _around_one_quoted(record: str, delimiter: str) -> list[str] | None:
    """The usual record with quotes has one pair of them, which touch their delimiters. It needs no pattern."""
    stretches = record.split('"', 3)
    if len(stretches) != 3 or delimiter == " " or "\n" in record or "\r" in record:
        return None
    before, inside, after = stretches
    leading, trailing = before.split(delimiter), after.split(delimiter)
    return None if leading[-1] or trailing[0] else [*leading[:-1], inside, *trailing[1:]]


def _matched_cells(record: str, delimiter: str) -> list[str]:
    matches = _cell_pattern(delimiter).findall(record + delimiter)
    _, _, malformed_rest = matches[-1]
    if malformed_rest:
        raise BadRow("has a stray quote; a CSV cell that starts with a quote ends with one, and doubles those inside")
    return [plain or inside.replace('""', '"') for inside, plain, _ in matches]


def _each_alone(lines: Iterable[bytes]) -> Iterator[Record]:
    return zip(lines, repeat(1))


def _quoted_records(lines: Iterable[bytes], delimiter: str) -> Iterator[Record]:
    line_pattern = _line_pattern(delimiter)
    # In a line that ends inside a cell, the last quote opens that cell or is doubled. So one of these is before it.
    before_open_quote = b'" ' + delimiter.encode() + codecs.BOM_UTF8
    held: list[bytes] = []  # the lines of a record whose quote is still open
    held_bytes = 0
    for line in lines:
        if held:
            held_bytes += len(line)
            # The line starts inside a quoted cell, so it is matched as if it opened one.
            if held_bytes <= MAX_LINE_BYTES and (match := line_pattern.fullmatch(b'"' + line)):
                held.append(line)
                if not match["open"]:
                    yield b"".join(held), len(held)
                    held = []
                continue
            yield from _each_alone(held)  # the quote was a stray one
            held = []
        last_quote = line.rfind(b'"')
        may_be_open = last_quote == 0 or (last_quote > 0 and line[last_quote - 1] in before_open_quote)
        if may_be_open and (match := line_pattern.fullmatch(line.removeprefix(codecs.BOM_UTF8))) and match["open"]:
            held = [line]
            held_bytes = len(line)
        else:
            yield line, 1
    yield from _each_alone(held)


@functools.cache
def _line_pattern(delimiter: str) -> re.Pattern[bytes]:
    """Matches a well-formed line. The group `open` is set if the line ends inside a quoted cell."""
    cell = _cell(delimiter, capture=False)
    leading_cells = rf"(?:{cell}{re.escape(delimiter)}|(?!))*+"
    last_cell = rf'(?:{cell}[\r\n]*+|(?P<open> *+"{INSIDE_QUOTES}))'
    return re.compile((leading_cells + last_cell).encode())


@functools.cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    """Matches a cell and its delimiter. The groups are a quoted cell, a plain cell, and a rest that is neither."""
    return re.compile(rf"{_cell(delimiter, capture=True)}{re.escape(delimiter)}|(?s:(.+))")


def _cell(delimiter: str, capture: bool) -> str:
    group = "" if capture else "?:"
    in_quotes = rf' *+"({group}{INSIDE_QUOTES})" *+'  # people put spaces around quoted cells
    plain = rf'(?! *+")({group}[^{re.escape(delimiter)}\r\n]*+)'  # a quote inside such a cell is plain text
    return f"(?:{in_quotes}|{plain})"
