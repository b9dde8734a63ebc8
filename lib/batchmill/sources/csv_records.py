"""RFC 4180 records. The csv module is not used: one stray quote makes it swallow rows, and its size limit is global."""

import codecs
import functools
import re
from collections.abc import Iterable, Iterator
from itertools import repeat

from batchmill.errors import BadRow
from batchmill.sources.lines import MAX_LINE_BYTES

# Without `|(?!)`, Python before 3.11.5 does not step back from a possessive repetition that fails halfway.
_INSIDE = r'[^"]*+(?:""[^"]*+|(?!))*+'


def _cell(delimiter: str, group: str = "") -> str:
    # People put spaces around quoted cells. A quote inside an unquoted cell is plain text.
    return rf'(?: *+"({group}{_INSIDE})" *+|(?! *+")({group}[^{re.escape(delimiter)}\r\n]*+))'


@functools.cache
def _line_pattern(delimiter: str) -> re.Pattern[bytes]:
    """Matches a well-formed line, which may end inside a quoted cell."""
    cell = _cell(delimiter, group="?:")
    return re.compile(rf'(?:{cell}{re.escape(delimiter)}|(?!))*+(?:{cell}[\r\n]*+|(?P<open> *+"{_INSIDE}))'.encode())


@functools.cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    return re.compile(rf"{_cell(delimiter)}{re.escape(delimiter)}|(?s:(.+))")


def records(lines: Iterable[bytes], delimiter: str | None) -> Iterator[tuple[bytes, int]]:
    """Each record with its number of lines; without a CSV's delimiter, a record is a line.

    A quote that is never properly closed joins nothing, so it spoils only its own line.
    """
    return _quoted_records(lines, _line_pattern(delimiter)) if delimiter else zip(lines, repeat(1))


def _quoted_records(lines: Iterable[bytes], pattern: re.Pattern[bytes]) -> Iterator[tuple[bytes, int]]:
    held: list[bytes] = []
    size = 0
    for line in lines:
        if held:
            size += len(line)
            if size <= MAX_LINE_BYTES and (match := pattern.fullmatch(b'"' + line)):
                held.append(line)
                if not match["open"]:
                    yield b"".join(held), len(held)
                    held = []
                continue
            yield from zip(held, repeat(1))
            held = []
        if b'"' in line and (match := pattern.fullmatch(line.removeprefix(codecs.BOM_UTF8))) and match["open"]:
            held, size = [line], len(line)
        else:
            yield line, 1
    yield from zip(held, repeat(1))


def csv_cells(record: str, delimiter: str) -> list[str]:
    """The cells of one record, which has no line ending."""
    if '"' not in record:
        return record.split(delimiter)
    found = _cell_pattern(delimiter).findall(record + delimiter)
    if found[-1][2]:
        raise BadRow("has a stray quote; a CSV cell that starts with a quote ends with one, and doubles those inside")
    return [plain or inside.replace('""', '"') for inside, plain, _ in found]
