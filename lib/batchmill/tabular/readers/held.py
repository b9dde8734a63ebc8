"""Tables in memory. Only a build in the calling process has them, so the shard can be given the table itself."""

from collections.abc import Iterator
from functools import partial

import pyarrow
import xxhash

from batchmill.pipeline.stage import Aside, shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile
from batchmill.tabular.arrow_rows import arrow_rows, select
from batchmill.tabular.asked import Asked
from batchmill.tabular.held_tables import HeldTable
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_rows


def held_shards(table: TableFile) -> Iterator[PlannedShard]:
    held = table.path
    assert isinstance(held, HeldTable)
    content = _content_of(held)
    table.inputs.record_folder(content, choice="")
    whole = partial(index_held, content=content, held=Aside(held), asked=table.asked)
    yield table.only_shard(whole)


HELD = Reader("data", (), held_shards)


def _content_of(held: HeldTable) -> InputFile:
    """Equal rows that are laid out otherwise in memory may get another digest. That costs only reading them again."""
    content = xxhash.xxh3_128(held.schema.serialize())
    size = 0
    for batch in held.batches():
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)  # unlike `batch.serialize`, this includes dictionaries
        serialized = sink.getvalue()
        content.update(serialized)
        size += serialized.size
    return InputFile(held, content.hexdigest(), size)


@shard("tabular.held")
def index_held(out: Output, *, content: InputFile, held: Aside[HeldTable], asked: Asked) -> IndexFacts:
    """`content` keys it."""
    selection = select(content.path, held.value.schema, asked, {})
    return write_rows(out, arrow_rows(held.value.batches(), selection), asked, selection.found())
