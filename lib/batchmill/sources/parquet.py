"""Parquet files, read in batches of bounded size however far their encodings expand."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow

from batchmill.sources.expansion import Meter, most_bytes

BATCH_ROWS, BATCH_BYTES = 1024, 64 << 20
SMALL_CHUNK_BYTES = 256 << 10  # not worth a look for its longest value
VALUE_BYTES = 8  # the least that a value counts for; a run of equal ones is stored in almost nothing
ADVICE = "If the data is real, save it as JSON Lines, or in several files."


def open_parquet(file: IO[bytes], **options: Any) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(file, buffer_size=1 << 20, **options)


def batches(path: Path, table: Any, columns: Sequence[str]) -> Iterator[Any]:
    """Of these columns of the file, which is open as `table`."""

    def all_sizes() -> Iterator[int]:
        with path.open("rb") as file:
            yield from (batch.nbytes for batch in open_parquet(file).iter_batches(rows, **options))

    meter, stored = Meter(path, all_sizes, ADVICE), path.stat().st_size
    chunks = list(_chunks(table, columns))
    meter.check(sum(declared for _, _, declared in chunks), most_bytes(path))
    rows = max(min(BATCH_ROWS, BATCH_BYTES // _row_bytes(path, table, chunks)), 1)
    options = {"columns": list(columns), "use_threads": False}
    for batch in table.iter_batches(rows, **options):
        meter.add(batch.nbytes, stored)
        yield batch


def _chunks(table: Any, columns: Sequence[str]) -> Iterator[tuple[int, Any, int]]:
    """Each stored piece of these columns: its row group, its description, and the bytes that it declares."""
    for leaf, column in enumerate(table.schema):
        if any(f"{column.path}.".startswith(f"{name}.") for name in columns):
            for group in range(table.num_row_groups):
                chunk = table.metadata.row_group(group).column(leaf)
                yield (
                    group,
                    chunk,
                    max(chunk.total_uncompressed_size, chunk.num_values * max(column.length, VALUE_BYTES)),
                )


def _row_bytes(path: Path, table: Any, chunks: Sequence[tuple[int, Any, int]]) -> int:
    """What a row takes in its largest column, if each value is the longest of a dictionary."""
    most, texts = 1, {chunk.path_in_schema for _, chunk, _ in chunks if chunk.physical_type == "BYTE_ARRAY"}
    with path.open("rb") as file:
        coded = open_parquet(file, metadata=table.metadata, read_dictionary=list(texts))
        for group, chunk, size in chunks:
            if rows := table.metadata.row_group(group).num_rows:
                if chunk.path_in_schema in texts and chunk.has_dictionary_page:
                    size = max(size, chunk.num_values * _longest(coded, group, chunk))
                most = max(most, size // rows)
    return most


def _longest(coded: Any, group: int, chunk: Any) -> int:
    from pyarrow import compute

    if chunk.total_uncompressed_size <= SMALL_CHUNK_BYTES:
        return int(chunk.total_uncompressed_size)
    first = next(coded.iter_batches(1, [group], [chunk.path_in_schema], use_threads=False), None)
    column = first.column(0) if first else pyarrow.nulls(0)  # one row brings the whole dictionary
    while hasattr(column, "values"):  # lists
        column = column.values
    if not pyarrow.types.is_dictionary(column.type):
        return 0
    return int(compute.max(compute.binary_length(column.dictionary)).as_py() or 0)
