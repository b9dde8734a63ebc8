"""COCO's captions, each joined to its image. The file is read twice, since either array may come first."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from batchmill.errors import BadRow, quoted
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.tabular.asked import Asked
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.json_records import JsonFile, records_under
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_records

_LAYOUT = 'COCO\'s layout has the arrays `images` and `annotations`; for another, set `format = "json"`.'


def coco_shards(table: TableFile) -> Iterator[PlannedShard]:
    yield table.only_shard(partial(index_coco, file=JsonFile.of(table), asked=table.asked))


COCO = Reader("coco", (), coco_shards, keys=("encoding", "skip_rows"))


@shard("tabular.coco")
def index_coco(out: Output, *, file: JsonFile, asked: Asked) -> IndexFacts:
    with file.stream() as stream:
        file_names = _file_names(records_under(stream, "images", _LAYOUT))
    with file.stream() as stream:
        captions = records_under(stream, "annotations", _LAYOUT)
        return write_records(out, captions, partial(_joined, file_names), asked)


def _file_names(images: Iterable[Any]) -> dict[str, str | None]:
    """By id, or None where two files share one. A faulty image is reported by way of its captions."""
    names: dict[str, str | None] = {}
    for image in images:
        if not isinstance(image, dict) or image.get("id") is None or not isinstance(image.get("file_name"), str):
            continue
        key = _id_key(image["id"])
        if names.setdefault(key, image["file_name"]) != image["file_name"]:
            names[key] = None
    return names


def _joined(file_names: Mapping[str, str | None], caption: object) -> dict[str, Any]:
    if not isinstance(caption, dict) or caption.get("image_id") is None:
        raise BadRow("is not a JSON object with an `image_id`")
    key = _id_key(caption["image_id"])
    if key not in file_names:
        raise BadRow(f"`image_id` is {quoted(key)}, and `images` has no `file_name` with that id")
    if file_names[key] is None:
        raise BadRow(f"`image_id` is {quoted(key)}, and `images` has several files with that id")
    return caption | {"file_name": file_names[key]}


def _id_key(value: object) -> str:
    """Tools save the id 7 as `7.0` or `"7"` too."""
    is_whole_float = isinstance(value, float) and value.is_integer()
    text = f"{value:.0f}" if is_whole_float else str(value)
    return text.encode(errors="backslashreplace").decode()
