"""Line-based files. A line ends at LF, CRLF or CR; blank lines and byte-order marks are passed over."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from batchmill.errors import BadRow, InputError
from batchmill.storage.nesting import MAX_JSON_DEPTH, PastLimit, check_json

MAX_LINE_BYTES = 64 << 20
BLOCK_BYTES = 256 << 10


def raw_lines(path: Path, read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Every line that `read` gives of this file, with its ending, in bounded memory."""
    count, unfinished = 0, b""
    while block := read(max(BLOCK_BYTES, len(unfinished) // 2)):  # growing reads spare a long line many copies
        # The last line waits for the next block even if it looks whole, since an LF may follow its CR.
        *lines, unfinished = (unfinished + block).splitlines(keepends=True)
        _check_length(path, count + 1, lines[0] if lines else unfinished)
        count += len(lines)
        yield from lines
    if unfinished:
        yield unfinished


def lf_lines(path: Path, read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Like `raw_lines`, for formats in which only LF ends a line. `find` crosses long lines faster than `split`."""
    count, unfinished = 0, b""
    while block := read(max(4 * BLOCK_BYTES, len(unfinished) // 2)):
        start = 0
        while end := block.find(b"\n", start) + 1:  # 0 once no LF is left
            line = unfinished + block[start:end]
            unfinished = b""
            start = end
            count += 1
            _check_length(path, count, line)
            yield line
        unfinished += block[start:]
        _check_length(path, count + 1, unfinished)
    if unfinished:
        yield unfinished


def _check_length(path: Path, number: int, line: bytes) -> None:
    if len(line) > MAX_LINE_BYTES:
        raise InputError(
            f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
            "The file should hold one record a line."
        )


def numbered_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and bytes of each line that is not blank. Lines count from 1, and blank ones count too."""
    for number, line in enumerate(data.splitlines(), 1):
        if line.decode("utf-8-sig", "replace").strip():
            yield number, line


def decoded(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadRow("is not UTF-8 text; save the file as UTF-8, uncompressed") from None


def json_value(text: str) -> Any:
    """Parse the JSON of one line, or raise `BadRow`."""
    try:
        # Most lines are too short, or have too few brackets, to be nested too deeply.
        if len(text) > 2 * MAX_JSON_DEPTH and text.count("[") + text.count("{") > MAX_JSON_DEPTH:
            check_json(text.encode(errors="replace"))
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadRow(f"invalid JSON ({error.msg}, column {error.colno}); a line holds one whole object") from None
    except PastLimit as error:
        raise BadRow(f"its JSON {error}; flatten it") from None
    except ValueError:  # Python's own limit on the digits of an integer
        raise BadRow("its JSON holds a number of thousands of digits; put it in quotes") from None


def json_object(line: str) -> dict[str, Any]:
    value = json_value(line)
    if not isinstance(value, dict):
        raise BadRow("is not a JSON object; a line holds one whole object")
    return value


def listed_names(path: Path, data: bytes) -> list[tuple[int, str]]:
    """The line number and text of each entry, in a file that lists one name a line."""
    names = []
    for number, line in numbered_lines(data):
        try:
            names.append((number, decoded(line).strip()))
        except BadRow as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return names
