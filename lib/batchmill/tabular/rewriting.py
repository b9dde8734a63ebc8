"""Storing a chunk's rows again, in a step after reading."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.alike_files import reading_of, summed
from batchmill.tabular.asked import Asked
from batchmill.tabular.index import FILE, ChunkWriter, read_rows
from batchmill.tabular.index_facts import ChunkFacts, IndexFacts, Share, Tally
from batchmill.tabular.rows import Found, NumberedRow


def files_of_rows(chunk: Blob) -> dict[int, int]:
    """By a row's number, that of its file. It is empty for a chunk of one file."""
    stored = chunk.view()
    return dict(zip(stored["row"].tolist(), stored[FILE].tolist(), strict=True)) if FILE in stored else {}


def rewrite_chunk(
    out: Output, chunk: Blob, rows: Sequence[NumberedRow], asked: Asked, found: Mapping[int, Found] | None = None
) -> IndexFacts:
    """`rows` are what has become of the chunk's. `found` is by a file's number, which is 0 in a chunk of one file.

    The step may have changed how a file is read, and then the chunk falls into several.
    """
    found = found or {}
    writer = ChunkWriter(out, asked)
    file_of = files_of_rows(chunk)
    if not file_of:
        writer.write(rows, ChunkFacts(lines_before=0, rows=len(rows)))
        return replace(Tally(asked).count(rows).facts(found.get(0, Found())), chunks=writer.chunks)

    rows_of = {file: list(own) for file, own in groupby(rows, lambda row: file_of[row[0]])}
    files = [Share(file, Tally(asked).count(own).facts(found.get(file, Found()))) for file, own in rows_of.items()]
    shares = []
    for _, alike in groupby(files, lambda share: reading_of(share.facts)):
        run = list(alike)
        joined = [row for share in run for row in rows_of[share.file]]
        writer.write(joined, ChunkFacts(0, len(joined), (run[0].file, run[-1].file + 1)), file_of=file_of)
        shares += summed(run)
    return replace(Tally(asked).facts(Found()), chunks=writer.chunks, shares=shares)


@shard("tabular.hold_out")
def hold_out(out: Output, *, chunk: Blob, asked: Asked) -> IndexFacts:
    return rewrite_chunk(out, chunk, read_rows(chunk, asked), asked)
