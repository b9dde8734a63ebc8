"""Parquet files, read in batches of bounded size however far their encodings expand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow

from batchmill.sources.expansion import Meter, most_bytes

BATCH_ROWS = 1024
BATCH_BYTES = 64 << 20  # of one column; a batch of long rows has fewer of them
BUFFER_BYTES = 1 << 20
SMALL_CHUNK_BYTES = 256 << 10  # a chunk up to this size is not worth a look for its longest value
VALUE_BYTES = 8  # the least that a value counts for; a run of equal ones is stored in almost nothing
ADVICE = "If the data is real, save it as JSON Lines, or in several files."

ParquetFile = Any  # pyarrow has no types


def open_parquet(file: IO[bytes], **options: Any) -> ParquetFile:
    from pyarrow import parquet

    return parquet.ParquetFile(file, buffer_size=BUFFER_BYTES, **options)


def batches(path: Path, table: ParquetFile, columns: Sequence[str]) -> Iterator[Any]:
    """These columns as Arrow record batches. `table` is the file at `path`, opened."""

    def read(parquet_file: ParquetFile) -> Any:
        return parquet_file.iter_batches(batch_rows, columns=list(columns), use_threads=False)

    def all_sizes() -> Iterator[int]:
        with path.open("rb") as file:
            for batch in read(open_parquet(file)):
                yield batch.nbytes

    meter = Meter(path, all_sizes, ADVICE)
    file_size = path.stat().st_size
    chunks = list(_chunks(table, columns))
    meter.check(sum(chunk.declared_bytes for chunk in chunks), most_bytes(path))
    rows_that_fit = BATCH_BYTES // _row_bytes(path, table, chunks)
    batch_rows = max(min(BATCH_ROWS, rows_that_fit), 1)
    for batch in read(table):
        meter.add(batch.nbytes, file_size)
        yield batch


@dataclass(frozen=True)
class _Chunk:
    """What one row group stores of one column."""

    row_group: int
    metadata: Any
    declared_bytes: int

    @property
    def column(self) -> str:
        return str(self.metadata.path_in_schema)


def _chunks(table: ParquetFile, columns: Sequence[str]) -> Iterator[_Chunk]:
    for position, stored in enumerate(table.schema):
        # A nested column is stored under a longer path, such as `tags.list.element`.
        if not any(f"{stored.path}.".startswith(f"{name}.") for name in columns):
            continue
        for row_group in range(table.num_row_groups):
            metadata = table.metadata.row_group(row_group).column(position)
            least_bytes = metadata.num_values * max(stored.length, VALUE_BYTES)
            yield _Chunk(row_group, metadata, max(metadata.total_uncompressed_size, least_bytes))


def _row_bytes(path: Path, table: ParquetFile, chunks: Sequence[_Chunk]) -> int:
    """What a row may take in its largest column. In a dictionary of texts, every value counts as the longest one."""
    text_columns = {chunk.column for chunk in chunks if chunk.metadata.physical_type == "BYTE_ARRAY"}
    most = 1
    with path.open("rb") as file:
        with_dictionaries = open_parquet(file, metadata=table.metadata, read_dictionary=list(text_columns))
        for chunk in chunks:
            rows = table.metadata.row_group(chunk.row_group).num_rows
            if not rows:
                continue
            size = chunk.declared_bytes
            if chunk.column in text_columns and chunk.metadata.has_dictionary_page:
                size = max(size, chunk.metadata.num_values * _longest_value(with_dictionaries, chunk))
            most = max(most, size // rows)
    return most


def _longest_value(with_dictionaries: ParquetFile, chunk: _Chunk) -> int:
    """The bytes of the longest text in the chunk's dictionary. For a small chunk, its whole size stands in."""
    from pyarrow import compute

    if chunk.metadata.total_uncompressed_size <= SMALL_CHUNK_BYTES:
        return int(chunk.metadata.total_uncompressed_size)
    single_rows = with_dictionaries.iter_batches(1, [chunk.row_group], [chunk.column], use_threads=False)
    first_row = next(single_rows, None)  # one row brings the whole dictionary
    if not first_row:
        return 0
    column = first_row.column(0)
    while hasattr(column, "values"):  # step into lists
        column = column.values
    if not pyarrow.types.is_dictionary(column.type):
        return 0
    return int(compute.max(compute.binary_length(column.dictionary)).as_py() or 0)
