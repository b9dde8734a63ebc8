"""A Parquet file cut into runs of row groups, each known by its content."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xxhash

from batchmill.sources.boundaries import cut_items
from batchmill.sources.inputs import Inputs
from batchmill.sources.parquet import BUFFER_BYTES, ParquetColumns, open_parquet
from batchmill.sources.scanners import Scan
from batchmill.storage.files import digest_file, digest_json
from batchmill.storage.remote_reads import changed


@dataclass(frozen=True)
class RowGroups:
    """Some row groups of a file. Only the content of the columns in use enters a key, so they may move within it."""

    path: Path
    digest: str
    start: int
    stop: int
    rows_before: int
    share: float  # of the whole file's declared size

    @property
    def numbers(self) -> range:
        return range(self.start, self.stop)

    def check_unchanged(self, columns: ParquetColumns) -> None:
        numbers = columns.all_groups[self.start : self.stop]
        if _run_digest(columns, [_group_digest(columns, group) for group in numbers]) != self.digest:
            raise changed(self.path)


def row_groups(inputs: Inputs, columns: ParquetColumns, target_bytes: int) -> list[RowGroups]:
    """Small groups are joined, where their content says. A file without any still gets one run."""
    how = repr(("row groups", list(columns.stored), target_bytes))
    scan = inputs.scan_anywhere(columns.path, how, partial(_scan_file, columns.path, columns.names, target_bytes))
    return [RowGroups(columns.path, *fields) for fields in scan["runs"]]


def _scan_file(path: Path, names: Sequence[str], target_bytes: int) -> Scan:
    with path.open("rb") as file:
        return _scan(ParquetColumns(path, file, open_parquet(file), names), target_bytes)


def _scan(columns: ParquetColumns, target_bytes: int) -> Scan:
    """Each of the `runs` lists the fields of `RowGroups` after its path."""
    digests = [_group_digest(columns, group) for group in columns.all_groups]
    sizes = list(map(columns.declared_bytes, columns.all_groups))
    total_size = sum(sizes) or 1
    # Each shard parses the whole footer, and so should be no smaller. As a power of two, this seldom moves.
    footer_bytes = 1 << columns.table.metadata.serialized_size.bit_length()
    weighed = zip(columns.all_groups, digests, sizes, strict=True)
    runs = []
    start = 0
    rows_before = 0
    for groups in list(cut_items(weighed, max(target_bytes, footer_bytes))) or [[]]:
        stop = start + len(groups)
        share = sum(sizes[start:stop]) / total_size
        runs.append((_run_digest(columns, digests[start:stop]), start, stop, rows_before, share))
        start = stop
        rows_before += sum(map(columns.rows, groups))
    return {"digest": digest_file(columns.path), "size": columns.path.stat().st_size, "runs": runs}


def _run_digest(columns: ParquetColumns, group_digests: list[str]) -> str:
    """It covers all that gives the stored bytes their meaning, but not the file's metadata, which counts its rows."""
    fields = [str(field) for field in columns.table.schema_arrow]
    return digest_json([fields, list(map(str, columns.stored.values())), group_digests])


def _group_digest(columns: ParquetColumns, group: int) -> str:
    content = xxhash.xxh3_128(str(columns.rows(group)).encode())
    for chunk in columns.chunks(group):
        stored = chunk.metadata
        left = stored.total_compressed_size
        content.update(f"{stored.compression} {stored.num_values} {left}".encode())
        columns.file.seek(min(stored.dictionary_page_offset or stored.data_page_offset, stored.data_page_offset))
        while left > 0 and (block := columns.file.read(min(left, BUFFER_BYTES))):
            content.update(block)
            left -= len(block)
    return content.hexdigest()
