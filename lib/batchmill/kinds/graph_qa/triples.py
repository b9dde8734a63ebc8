"""The index of a file of triples: parts with the names in each triple, and its line."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from batchmill.cache.manifest import Source
from batchmill.columns.arrays import Columns, strings
from batchmill.errors import BadRow, InputError, quoted
from batchmill.kinds.graph_qa import conceptnet
from batchmill.kinds.graph_qa.conceptnet import Layout, Triple
from batchmill.pipeline.stage import Aside, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import raw_lines
from batchmill.sources.streams import compression_of, unpacked
from batchmill.tabular.cells import Cell
from batchmill.tabular.index import read_chunk

TRIPLES = "triples"  # a shard writes the parts `triples 0`, `triples 1` and so on
COLUMNS = Triple._fields
PART_ROWS = 250_000

NumberedTriple = tuple[int, Triple]


def bad_triple(source: Source, line: int, cause: str) -> InputError:
    """No triple is left out as a bad row, since that could shift the ids of all later concepts."""
    return InputError(f"{source.file}, {source.unit} {source.offset + line}: {cause}")


@shard("graph_qa.index_conceptnet")
def index_conceptnet(out: Output, *, file: InputFile, layout: Layout) -> None:
    triples = _conceptnet_triples(file, layout)
    while part := list(islice(triples, PART_ROWS)):
        out.part(f"{TRIPLES} {len(out.blobs)}", _columns(part))


def _conceptnet_triples(file: InputFile, layout: Layout) -> Iterator[NumberedTriple]:
    parse = conceptnet.parse_assertion if layout == "assertions" else conceptnet.parse_english
    with file.open() as stream, unpacked(file.path, stream, compression_of(file.path)) as content:
        for number, line in enumerate(raw_lines(file.path, content.read), 1):
            try:
                if triple := parse(line):
                    yield number, triple
            except BadRow as error:
                if line.decode("utf-8-sig", "replace").strip():
                    raise bad_triple(Source(file=str(file.path)), number, str(error)) from None


@shard("graph_qa.index_table")
def index_table(out: Output, *, chunk: Blob, source: Aside[Source]) -> None:
    """From a chunk that a table's reader wrote."""
    rows = read_chunk(chunk, COLUMNS)
    triples = []
    for line, fault, cells in zip(rows.places["line"].tolist(), rows.places["fault"], rows.cells, strict=True):
        try:
            if fault:
                raise BadRow(fault)
            triples.append((line, Triple(*(_name(cells, column) for column in COLUMNS))))
        except BadRow as error:
            raise bad_triple(source.value, line, str(error)) from None
    out.part(f"{TRIPLES} 0", _columns(triples))


def _name(cells: Mapping[str, Cell], column: str) -> str:
    cell = cells[column] or ""
    if not isinstance(cell, str) or "\n" in cell.strip() or "\r" in cell.strip():
        raise BadRow(f"`{column}` should be one name on one line, not {quoted(cell)}")
    return cell.strip()


def _columns(triples: Sequence[NumberedTriple]) -> Columns:
    return {
        "line": np.array([line for line, _ in triples], np.int64),
        "head": strings([triple.head for _, triple in triples]),
        "relation": strings([triple.relation for _, triple in triples]),
        "tail": strings([triple.tail for _, triple in triples]),
    }
