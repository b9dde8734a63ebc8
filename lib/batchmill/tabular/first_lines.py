"""The start of a text file, from which its layout is learnt."""

from pathlib import Path

from batchmill.errors import InputError
from batchmill.sources.lines import MAX_LINE_BYTES
from batchmill.sources.streams import NAME_IT, UTF8, compression_of, lines_of
from batchmill.tabular.options import Reading

HEAD_LINES = 200  # the header is sought in this many lines that are not blank
MAX_HEAD_LINES = 100_000  # blank or not
SET_ENCODING = 'set `encoding`, such as "cp1252" or "utf-16", or save the file as UTF-8'


def first_lines(path: Path, reading: Reading) -> list[bytes]:
    """The first lines after `skip_rows`, which must look like text."""
    lines = []
    filled_lines = 0
    size = 0
    encoding, skipped = reading.encoding or UTF8, reading.skip_rows or 0
    with path.open("rb") as file, lines_of(path, file, compression_of(path), encoding, skipped) as all_lines:
        for line in all_lines:
            if not filled_lines and b"\0" in line:
                raise InputError(
                    f"{path} is not {reading.encoding or 'UTF-8'} text. If it is text, {SET_ENCODING}. "
                    f"Export a spreadsheet as CSV. If it is compressed, {NAME_IT}."
                )
            lines.append(line)
            size += len(line)
            if line.strip(b" \t\r\n,;"):  # a row of empty cells counts as blank
                filled_lines += 1
            is_past_limit = size > MAX_LINE_BYTES or len(lines) > MAX_HEAD_LINES
            if is_past_limit and not filled_lines:
                raise InputError(
                    f"{path} starts with more than the limit of {MAX_HEAD_LINES:,} blank lines, "
                    f"or {MAX_LINE_BYTES >> 20} MiB of them. Remove them, or set `skip_rows`."
                )
            if is_past_limit or filled_lines == HEAD_LINES:
                break
    return lines
