"""Text files with a record on each line: CSV, TSV, JSON Lines, and plain lines."""

from collections.abc import Iterator, Sequence
from functools import partial

from batchmill.cache.manifest import Source
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile, Span
from batchmill.sources.streams import UTF8, compression_of, lines_of, suffix_of
from batchmill.tabular.asked import Asked
from batchmill.tabular.first_lines import first_lines
from batchmill.tabular.header import find_header
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_chunks, write_rows
from batchmill.tabular.rows import Found
from batchmill.tabular.text_records import Format, all_text_rows, text_rows


def delimited_shards(table: TableFile) -> Iterator[PlannedShard]:
    is_plain_text = table.reading.format is None and suffix_of(table.path) == ".txt"
    if is_plain_text and table.needs.txt_lines and not table.reading.columns:
        return _without_header(table, Format("lines", names=table.wanted[:1]))
    header = find_header(table)
    form = Format("delimited", header.dialect, header.names)
    return _shards(table, form, header.lines_before_rows, header.notes)


def json_lines_shards(table: TableFile) -> Iterator[PlannedShard]:
    return _without_header(table, Format("jsonl"))


_KEYS = ("columns", "header", "delimiter", "quoting", "encoding", "skip_rows")
CSV = Reader("csv", (".csv",), delimited_shards, keys=_KEYS)
TSV = Reader("tsv", (".tsv",), delimited_shards, keys=_KEYS)


def _without_header(table: TableFile, form: Format) -> Iterator[PlannedShard]:
    first_lines(table.path, table.reading)  # only to refuse a file that is not text
    return _shards(table, form, table.reading.skip_rows or 0, notes=())


def _shards(table: TableFile, form: Format, skip_lines: int, notes: Sequence[str]) -> Iterator[PlannedShard]:
    """One for each span of a plain UTF-8 file. Any other file must be read from its start, by a single shard."""
    path = table.path
    compression = compression_of(path)
    encoding = table.reading.encoding or UTF8
    if compression or encoding != UTF8 or table.in_one_shard:
        whole = partial(
            index_stream,
            file=table.inputs.file(path),
            compression=compression,
            encoding=encoding,
            skip_lines=skip_lines,
            form=form,
            asked=table.asked,
        )
        yield PlannedShard(whole, Source(file=str(path), offset=skip_lines), notes)
        return
    for span in table.inputs.spans(path, table.asked.chunk_bytes, skip_lines, form.csv_delimiter):
        of_span = partial(index_span, span=span, form=form, asked=table.asked)
        yield PlannedShard(of_span, Source(file=str(path), offset=span.lines_before), notes)


@shard("batchmill.tabular.index.index_span")
def index_span(out: Output, *, span: Span, form: Format, asked: Asked) -> IndexFacts:
    """A span of a plain text file is one chunk."""
    found = Found()
    rows = all_text_rows(span.path, span.read().splitlines(keepends=True), form, asked, found)
    return write_chunks(out, [rows], asked, found)


@shard("batchmill.tabular.index.index_stream")
def index_stream(
    out: Output,
    *,
    file: InputFile,
    compression: str | None,
    encoding: str,
    skip_lines: int,
    form: Format,
    asked: Asked,
) -> IndexFacts:
    """A file that cannot be entered in the middle is read once, and cut by content on the way."""
    found = Found()
    with file.open() as raw, lines_of(file.path, raw, compression, encoding, skip_lines) as lines:
        return write_rows(out, text_rows(file.path, lines, form, asked, found), asked, found)
