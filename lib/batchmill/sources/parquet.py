"""Parquet files, read in batches of bounded size however far their encodings expand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import pyarrow

from batchmill.sources.expansion import LEAST_VALUE_BYTES, Meter, check_expansion, most_bytes
from batchmill.sources.record_batches import batch_rows

MAGIC = b"PAR1"
SUFFIXES = (".parquet", ".parquet.gzip")
BATCH_BYTES = 64 << 20  # of one column; a batch of long rows has fewer of them
BUFFER_BYTES = 1 << 20
SMALL_CHUNK_BYTES = 256 << 10  # a chunk up to this size is not worth a look for its longest value
ADVICE = "If the data is real, save it as JSON Lines, or in several files."

ParquetFile = Any  # pyarrow has no types


def open_parquet(file: IO[bytes], **options: Any) -> ParquetFile:
    from pyarrow import parquet

    return parquet.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False, **options)


@dataclass(frozen=True)
class Chunk:
    """What one row group stores of one column."""

    metadata: Any
    declared_bytes: int

    @property
    def column(self) -> str:
        return str(self.metadata.path_in_schema)


class ParquetColumns:
    """Some columns of an open Parquet file. `path` is the user's file, whose size sets the limit."""

    def __init__(self, path: Path, file: IO[bytes], table: ParquetFile, names: Sequence[str]) -> None:
        self.path = path
        self.file = file
        self.table = table
        self.names = list(names)
        # A nested column is stored under a longer path, such as `tags.list.element`.
        prefixes = tuple(f"{name}." for name in names)
        self.stored = {at: leaf for at, leaf in enumerate(table.schema) if f"{leaf.path}.".startswith(prefixes)}
        texts = [leaf.path for leaf in self.stored.values() if leaf.physical_type == "BYTE_ARRAY"]
        self._with_dictionaries = open_parquet(file, metadata=table.metadata, read_dictionary=texts)

    @property
    def all_groups(self) -> range:
        return range(self.table.num_row_groups)

    def rows(self, group: int) -> int:
        return int(self.table.metadata.row_group(group).num_rows)

    def chunks(self, group: int) -> Iterator[Chunk]:
        if not self.rows(group):  # its offsets mean nothing
            return
        for position, leaf in self.stored.items():
            metadata = self.table.metadata.row_group(group).column(position)
            least_bytes = metadata.num_values * max(leaf.length, LEAST_VALUE_BYTES)
            yield Chunk(metadata, max(metadata.total_uncompressed_size, least_bytes))

    def declared_bytes(self, group: int) -> int:
        return max(sum(chunk.declared_bytes for chunk in self.chunks(group)), self.rows(group) * LEAST_VALUE_BYTES)

    def check_declared_size(self) -> None:
        total = sum(map(self.declared_bytes, self.all_groups))
        check_expansion(self.path, [total], ADVICE)

    def batches(self, groups: range, share: float) -> Iterator[Any]:
        """These row groups as Arrow record batches. They make up this share of the file.

        While all groups keep to their shares of the limit, the file keeps to it, and no worker need measure all of it.
        """

        def sizes_to_check() -> Iterator[int]:
            allowed = share * most_bytes(self.path)
            if any(total > allowed for total in accumulate(self._sizes(groups))):
                yield from self._sizes(self.all_groups)

        meter = Meter(self.path, sizes_to_check, ADVICE)
        stored_bytes = int(share * self.path.stat().st_size)
        for batch in self._read(self.table, groups):
            meter.add(batch.nbytes, stored_bytes)
            yield batch

    def _sizes(self, groups: range) -> Iterator[int]:
        second_reader = open_parquet(self.file, metadata=self.table.metadata)
        return (batch.nbytes for batch in self._read(second_reader, groups))

    def _read(self, table: ParquetFile, groups: range) -> Iterator[Any]:
        for group in filter(self.rows, groups):
            rows = batch_rows(rows_that_fit=BATCH_BYTES // self._row_bytes(group))
            yield from table.iter_batches(rows, [group], self.names, use_threads=False)

    def _row_bytes(self, group: int) -> int:
        """What a row may take in its largest column. In a dictionary of texts, each value counts as the longest."""
        most = 1
        for chunk in self.chunks(group):
            size = chunk.declared_bytes
            if chunk.metadata.physical_type == "BYTE_ARRAY" and chunk.metadata.has_dictionary_page:
                size = max(size, chunk.metadata.num_values * self._longest_value(group, chunk))
            most = max(most, size // self.rows(group))
        return most

    def _longest_value(self, group: int, chunk: Chunk) -> int:
        """The bytes of the longest text in the chunk's dictionary. For a small chunk, its whole size stands in."""
        from pyarrow import compute

        if chunk.metadata.total_uncompressed_size <= SMALL_CHUNK_BYTES:
            return int(chunk.metadata.total_uncompressed_size)
        single_rows = self._with_dictionaries.iter_batches(1, [group], [chunk.column], use_threads=False)
        first_row = next(single_rows, None)  # one row brings the whole dictionary
        if not first_row:
            return 0
        column = first_row.column(0)
        while column.type.num_fields:  # step into lists, and into structs, of which one field was read
            column = column.field(0) if pyarrow.types.is_struct(column.type) else column.values
        if not pyarrow.types.is_dictionary(column.type):
            return 0
        return int(compute.max(compute.binary_length(column.dictionary)).as_py() or 0)
