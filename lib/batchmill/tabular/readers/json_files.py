"""JSON files. Their content tells JSON Lines from an array, since people save either under any of the suffixes."""

from collections.abc import Iterable
from functools import partial

from batchmill.cache.manifest import Source
from batchmill.errors import BadRow, InputError
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.json_stream import JsonStream, text_of
from batchmill.sources.streams import UTF8, compression_of
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import listed
from batchmill.tabular.index import IndexFacts, write_rows
from batchmill.tabular.json_records import JsonFile, head_of, outline, record_rows, records_under, top_records
from batchmill.tabular.nested import reach_of
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.readers.text_files import json_lines_shards
from batchmill.tabular.rows import Found

_FORMAT_BY_ARRAY = {
    "data": ' For SQuAD\'s layout, set `format = "squad"`.',
    "annotations": ' For COCO\'s captions, set `format = "coco"`.',
}


def json_shards(table: TableFile) -> Iterable[PlannedShard]:
    if table.reading.records is None:
        head = head_of(table)
        if head.startswith("{"):
            _refuse_wrapper(table)
        if _is_json_lines(head):
            return json_lines_shards(table)
    whole = partial(
        index_json,
        file=JsonFile.of(table),
        records=table.reading.records,
        asked=table.asked,
    )
    return [PlannedShard(whole, Source(file=str(table.path), unit="record"))]


JSON = Reader("json", (".json", ".jsonl", ".ndjson"), json_shards, keys=("records", "encoding", "skip_rows"))


def _is_json_lines(head: str) -> bool:
    """A title or a damaged first line must not make JSON Lines pass for a document, since it is only one bad row."""
    first, _, rest = head.partition("\n")
    first, rest = first.rstrip(), rest.lstrip()
    if first.startswith("["):
        return rest.startswith("{") and not first.endswith(("[", ","))
    if first.startswith("{"):
        goes_on = first.endswith("[") or (first.endswith(("{", ",")) and rest.startswith('"'))
        return not goes_on
    return True


def _refuse_wrapper(table: TableFile) -> None:
    """Refuse a file of one object, if that lacks the columns and has an array that may hold them."""
    path, encoding = table.path, table.reading.encoding or UTF8
    skipped = table.reading.skip_rows or 0
    try:
        with path.open("rb") as raw, text_of(path, raw, compression_of(path), encoding, skipped) as text:
            stream = JsonStream(path, text, skipped)
            names, arrays = outline(stream)
            if stream.peek():
                return
        missing = [column for column in table.required if reach_of(column, names) is None]
    except (InputError, BadRow):  # the shard reports it, perhaps as just a bad row
        return
    if missing and arrays:
        likeliest = next((name for name in arrays if name in _FORMAT_BY_ARRAY), arrays[0])
        raise InputError(
            f"{path} has no column `{missing[0]}`; it has {listed(names)}. If the rows are the items of `{likeliest}`, "
            f'set `records = "{likeliest}"`.{_FORMAT_BY_ARRAY.get(likeliest, "")}'
        )


@shard("tabular.json")
def index_json(
    out: Output,
    *,
    file: JsonFile,
    records: str | None,
    asked: Asked,
) -> IndexFacts:
    found = Found()
    with file.stream() as stream:
        items = records_under(stream, records, "Correct `records`, or remove it.") if records else top_records(stream)
        return write_rows(out, record_rows(items, asked, found), asked, found)
