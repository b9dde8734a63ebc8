"""Parquet files."""

from collections.abc import Iterator, Mapping
from functools import partial

from batchmill.cache.manifest import Source
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.file_checks import starts_with
from batchmill.sources.inputs import InputFile
from batchmill.sources.parquet import MAGIC, SUFFIXES, ParquetColumns, open_parquet
from batchmill.sources.row_groups import RowGroups, row_groups
from batchmill.sources.seekable import seekable
from batchmill.sources.streams import compression_of
from batchmill.tabular.arrow_rows import Selection, arrow_rows, read_as, select
from batchmill.tabular.asked import Asked
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.partitions import folder_columns
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_rows


def parquet_shards(table: TableFile) -> Iterator[PlannedShard]:
    """One for each run of row groups. A file that was packed as a whole has a single shard."""
    path = table.path
    from_folders = folder_columns(path)
    compression = "gzip" if path.suffix.lower() == ".gzip" else compression_of(path)
    if compression and starts_with(path, MAGIC):  # the suffix often only tells how the pages are compressed
        compression = None
    if compression or table.in_one_shard:
        whole = partial(
            index_packed,
            file=table.inputs.file(path),
            compression=compression,
            from_folders=from_folders,
            asked=table.asked,
        )
        yield table.only_shard(whole)
        return
    with read_as("Parquet", path), path.open("rb") as file:
        parquet_file = open_parquet(file)
        selection = select(path, parquet_file.schema_arrow, table.asked, from_folders)
        columns = ParquetColumns(path, file, parquet_file, selection.columns)
        columns.check_declared_size()
        runs = row_groups(table.inputs, columns, table.asked.chunk_bytes)
    for groups in runs:
        of_groups = partial(index_row_groups, groups=groups, selection=selection)
        yield PlannedShard(of_groups, Source(file=str(path), unit="record", offset=groups.rows_before))


PARQUET = Reader("parquet", SUFFIXES, parquet_shards)


@shard("tabular.parquet")
def index_row_groups(out: Output, *, groups: RowGroups, selection: Selection) -> IndexFacts:
    with read_as("Parquet", groups.path), groups.path.open("rb") as file:
        columns = ParquetColumns(groups.path, file, open_parquet(file), selection.columns)
        groups.check_unchanged(columns)  # or they may not be there at all
        rows = arrow_rows(columns.batches(groups.numbers, groups.share), selection)
        facts = write_rows(out, rows, selection.asked, selection.found())
        groups.check_unchanged(columns)
    return facts


@shard("tabular.packed_parquet")
def index_packed(
    out: Output,
    *,
    file: InputFile,
    compression: str | None,
    from_folders: Mapping[str, str | None],
    asked: Asked,
) -> IndexFacts:
    with seekable(file, compression) as stream, read_as("Parquet", file.path):
        parquet_file = open_parquet(stream)
        selection = select(file.path, parquet_file.schema_arrow, asked, from_folders)
        columns = ParquetColumns(file.path, stream, parquet_file, selection.columns)
        columns.check_declared_size()
        rows = arrow_rows(columns.batches(columns.all_groups, share=1), selection)
        return write_rows(out, rows, asked, selection.found())
