"""Arrow IPC files and streams, which include Feather and what `datasets` saves."""

from collections.abc import Iterator, Mapping
from functools import partial

from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.ipc import SUFFIXES, IpcFile
from batchmill.sources.seekable import seekable
from batchmill.sources.streams import compression_of
from batchmill.tabular.arrow_rows import arrow_rows, read_as, select
from batchmill.tabular.asked import Asked
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.partitions import folder_columns
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_rows


def arrow_shards(table: TableFile) -> Iterator[PlannedShard]:
    whole = partial(
        index_arrow,
        file=table.inputs.file(table.path),
        compression=compression_of(table.path),
        from_folders=folder_columns(table.path),
        asked=table.asked,
    )
    yield table.only_shard(whole)


ARROW = Reader("arrow", SUFFIXES, arrow_shards)


@shard("tabular.arrow")
def index_arrow(
    out: Output,
    *,
    file: InputFile,
    compression: str | None,
    from_folders: Mapping[str, str | None],
    asked: Asked,
) -> IndexFacts:
    with seekable(file, compression) as stream, read_as("Arrow", file.path):
        ipc_file = IpcFile(file.path, stream)
        selection = select(file.path, ipc_file.schema, asked, from_folders)
        rows = arrow_rows(ipc_file.batches(selection.columns), selection)
        return write_rows(out, rows, asked, selection.found())
