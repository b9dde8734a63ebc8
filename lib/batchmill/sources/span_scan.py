"""Cutting a line-based file into spans, where its content says."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import xxhash

from batchmill.sources.boundaries import Cutter
from batchmill.sources.csv_records import Record, records
from batchmill.sources.lines import lf_lines, raw_lines
from batchmill.sources.scanners import Scan
from batchmill.storage.files import digest_bytes


def scan_spans(path: Path, target_bytes: int, skip_lines: int, csv_delimiter: str | None, only_lf: bool) -> Scan:
    """Hash the file and cut it, in one pass. Each of the `spans` lists the fields of a `Span` after its path."""
    read_lines = lf_lines if only_lf else raw_lines
    file_hash = xxhash.xxh3_128()
    spans = []
    start = 0
    lines_before = skip_lines
    with path.open("rb") as file:
        lines = read_lines(path, file.read)
        for line in islice(lines, skip_lines):
            file_hash.update(line)
            start += len(line)
        for data, line_count in _joined_into_spans(records(lines, csv_delimiter), target_bytes):
            file_hash.update(data)
            spans.append((digest_bytes(data), start, len(data), lines_before))
            start += len(data)
            lines_before += line_count
    if not spans:  # a file without rows still gets a shard
        spans.append((digest_bytes(b""), start, 0, lines_before))
    return {"digest": file_hash.hexdigest(), "size": start, "spans": spans}


def _joined_into_spans(file_records: Iterable[Record], target_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Each span's bytes, and its number of lines."""
    cutter = Cutter(target_bytes)
    held: list[bytes] = []
    lines_held = 0
    for record, line_count in file_records:
        held.append(record)
        lines_held += line_count
        if cutter.ends_shard(record, len(record)):
            yield b"".join(held), lines_held
            held = []
            lines_held = 0
    if held:
        yield b"".join(held), lines_held
