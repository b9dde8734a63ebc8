"""Parquet files."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow

from batchmill.cache.manifest import Source
from batchmill.errors import BadRow, InputError
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.parquet import batches, open_parquet
from batchmill.sources.streams import compression_of
from batchmill.tabular.cells import cell_of
from batchmill.tabular.class_labels import class_names
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.index import IndexFacts, write_rows
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.rows import Found, Row, wanted_positions


def parquet_shards(table: TableFile) -> Iterator[PlannedShard]:
    if compression_of(table.path):
        raise InputError(f"{table.path}: Parquet is compressed already, and cannot be read packed. Unpack it.")
    file = table.inputs.file(table.path)
    whole = partial(index_parquet, file=file, wanted=table.wanted, holdout=table.holdout, chunk_bytes=table.chunk_bytes)
    yield PlannedShard(whole, Source(file=str(table.path), unit="record"))


PARQUET = Reader("parquet", (".parquet",), parquet_shards)


@shard("tabular.parquet")
def index_parquet(
    out: Output, *, file: InputFile, wanted: Sequence[str], holdout: Holdout | None, chunk_bytes: int
) -> IndexFacts:
    found = Found()
    with file.open() as stream:
        return write_rows(out, parquet_rows(file.path, stream, wanted, found), wanted, holdout, found, chunk_bytes)


def parquet_rows(path: Path, file: IO[bytes], wanted: Sequence[str], found: Found) -> Iterator[Row]:
    """Only the wanted columns are read, a few rows at a time. A row's number stands for its line."""
    try:
        table = open_parquet(file)
        stored_names = _find_columns(path, table.schema_arrow, wanted, found)
        number = 0
        for batch in batches(path, table, list(set(stored_names.values()))):
            columns = [_column_values(batch, stored_names.get(name)) for name in wanted]
            for values in zip(*columns, strict=True):
                number += 1
                try:
                    yield Row(number, list(map(cell_of, values, wanted)))
                except BadRow as error:
                    yield Row(number, fault=str(error))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the system's error, not the format's
            raise
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _find_columns(path: Path, schema: Any, wanted: Sequence[str], found: Found) -> dict[str, str]:
    """How the Parquet file spells each wanted column that it has."""
    found.names = schema.names
    positions = wanted_positions(path, wanted, found.names)
    stored_names = {name: found.names[at] for name, at in zip(wanted, positions, strict=True) if at is not None}
    found.present.update(stored_names)
    found.class_names = {name: class_names(schema, stored) for name, stored in stored_names.items()}
    return stored_names


def _column_values(batch: Any, stored_name: str | None) -> list[Any]:
    if stored_name is None:  # the file lacks the column
        return [None] * len(batch)
    column = batch[stored_name]
    if pyarrow.types.is_float32(column.type):  # 0.1 should not become 0.10000000149
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    values: list[Any] = column.to_pylist()
    return values
