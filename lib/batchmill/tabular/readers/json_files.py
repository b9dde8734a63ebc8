"""JSON files. Their content tells JSON Lines from an array, since people save either under any of the suffixes."""

from collections.abc import Iterable
from functools import partial

from batchmill.errors import BadRow, InputError
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import listed
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.json_records import JsonFile, head_of, outline, peeked, records_under, top_records
from batchmill.tabular.nested import reach_of
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.readers.text_files import json_lines_shards
from batchmill.tabular.records import Record
from batchmill.tabular.row_writing import write_records

_FORMAT_BY_ARRAY = {
    "data": ' For SQuAD\'s layout, set `format = "squad"`.',
    "annotations": ' For COCO\'s captions, set `format = "coco"`.',
}


def json_shards(table: TableFile) -> Iterable[PlannedShard]:
    if table.reading.records is None:
        head = head_of(table.path, table.reading)
        if head.startswith("{"):
            _refuse_wrapper(table)
        if _is_json_lines(head):
            return json_lines_shards(table)
    whole = partial(index_json, file=JsonFile.of(table), records=table.reading.records, asked=table.asked)
    return [table.only_shard(whole)]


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
    try:
        with peeked(table.path, table.reading) as stream:
            names, arrays = outline(stream)
            if stream.peek():
                return
        missing = [column for column in table.required if reach_of(column, names) is None]
    except (InputError, BadRow):  # the shard reports it, perhaps as just a bad row
        return
    if missing and arrays:
        likeliest = next((name for name in arrays if name in _FORMAT_BY_ARRAY), arrays[0])
        raise InputError(
            f"{table.path} has no column `{missing[0]}`; it has {listed(names)}. "
            f'If the rows are the items of `{likeliest}`, set `records = "{likeliest}"`.'
            f"{_FORMAT_BY_ARRAY.get(likeliest, '')}"
        )


@shard("tabular.json")
def index_json(out: Output, *, file: JsonFile, records: str | None, asked: Asked) -> IndexFacts:
    with file.stream() as stream:
        items = records_under(stream, records, "Correct `records`, or remove it.") if records else top_records(stream)
        return write_records(out, items, _as_record, asked)


def _as_record(item: object) -> Record:
    if not isinstance(item, dict):
        raise BadRow("is not a JSON object, which would name its columns")
    return item
