"""Photos that a table holds in its own cells. A shard reads their headers, as a scan does for those in a folder."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson

from batchmill.kind.images import read_header
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ranges import Extent
from batchmill.pipeline.stage import Results, shard
from batchmill.pipeline.store import Blob, BlobRange, Output
from batchmill.tabular.attachments import Attachment
from batchmill.tabular.cells import Cell
from batchmill.tabular.index import read_chunk
from batchmill.tabular.steps import Chunk

HEADERS = "headers"
CONTENT = "content"  # a column of samples: the digest of an attached photo, or "" for one in a folder


class AttachedPhoto(NamedTuple):
    file: BlobRange
    header: Sequence[int]  # from `read_header`


def content_of(cell: Cell) -> str:
    return cell.extent.digest if isinstance(cell, Attachment) else ""


@shard("image_text.read_headers")
def read_headers(out: Output, *, chunk: Blob, attachments: Blob, wanted: Sequence[str], column: str) -> None:
    cells = [row[column] for row in read_chunk(chunk, wanted).cells]
    extents = dict.fromkeys(cell.extent for cell in cells if isinstance(cell, Attachment))
    headers = [[*extent, read_header(io.BytesIO(extent.within(attachments).read()))] for extent in extents]
    out.file(HEADERS, orjson.dumps(headers))


def attached_photos(chunks: Sequence[Chunk], headers: Handle[object], results: Results) -> Iterator[AttachedPhoto]:
    """`headers` has a shard for each of these chunks."""
    for chunk, blob in zip(chunks, headers.blobs(results, HEADERS), strict=True):
        assert chunk.attachments
        for *extent, header in blob.json():
            yield AttachedPhoto(Extent(*extent).within(chunk.attachments), header)
