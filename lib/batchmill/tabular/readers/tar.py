"""WebDataset: a tar archive in which the members that share a stem are a row, with a column for each suffix."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from tarfile import TarInfo
from typing import Any

from batchmill.errors import BadRow, quoted
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.folder_entries import is_leftover
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import json_value
from batchmill.sources.seekable import seekable
from batchmill.sources.streams import compression_of
from batchmill.sources.tars import Archive, open_archive
from batchmill.tabular.asked import Asked
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.nested import reach_of
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_records

KEY = "__key__"  # the stem, as WebDataset calls it
IMAGE = "image"  # a row's photo, whichever of these suffixes it has
IMAGE_SUFFIXES = ("jpg", "jpeg", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm", "avif")
TEXT_SUFFIXES = ("txt", "text", "cls", "json")


def tar_shards(table: TableFile) -> Iterator[PlannedShard]:
    compression = "gzip" if table.path.suffix.lower() == ".tgz" else compression_of(table.path)
    whole = partial(index_tar, file=table.inputs.file(table.path), compression=compression, asked=table.asked)
    yield table.only_shard(whole)


TAR = Reader("tar", (".tar", ".tgz"), tar_shards)


@dataclass(frozen=True)
class _Group:
    stem: str
    members: dict[str, TarInfo] = field(default_factory=dict)  # by column


@shard("tabular.tar")
def index_tar(out: Output, *, file: InputFile, compression: str | None, asked: Asked) -> IndexFacts:
    with seekable(file, compression) as stream, open_archive(file.path, stream) as archive:
        return write_records(out, _groups(archive.members), partial(_record, archive, asked), asked)


def _groups(members: Iterable[TarInfo]) -> list[_Group]:
    """In the order of their first members, which need not lie together. A name that comes again starts a new group."""
    groups = []
    latest: dict[str, _Group] = {}
    for member in members:
        *folders, name = member.name.removeprefix("./").split("/")
        base, _, suffix = name.partition(".")
        if not base or not suffix or any(map(is_leftover, [*folders, name])):
            continue
        stem = "/".join([*folders, base])
        if stem not in latest or suffix.lower() in latest[stem].members:
            latest[stem] = _Group(stem)
            groups.append(latest[stem])
        latest[stem].members[suffix.lower()] = member
    return groups


def _record(archive: Archive, asked: Asked, group: _Group) -> dict[str, Any]:
    """A member that no wanted column reaches is not read."""
    members = dict(group.members)
    photos = [suffix for suffix in members if suffix in IMAGE_SUFFIXES]
    if len(photos) == 1:
        members.setdefault(IMAGE, members[photos[0]])
    names = list(members)
    reaches = [reach_of(column, names) for column in [*asked.columns, *asked.other_names.values()]]
    needed = names if asked.whole else [names[reach.position] for reach in reaches if reach]
    values = {name: _value(members[name].name.removeprefix("./"), archive.read(members[name])) for name in needed}
    return {KEY: group.stem, **dict.fromkeys(names), **values}


def _value(name: str, content: bytes) -> Any:
    """JSON is parsed, text is decoded, and anything else stays a file."""
    suffix = name.rpartition(".")[2].lower()
    as_file = {"bytes": content, "path": name}
    if suffix in IMAGE_SUFFIXES:
        return as_file
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        if suffix in TEXT_SUFFIXES:
            raise BadRow(f"{quoted(name)} is not UTF-8 text") from None
        return as_file
    if suffix != "json":
        return as_file if "\0" in text else text
    try:
        return json_value(text)
    except BadRow as error:
        raise BadRow(f"{quoted(name)}: {str(error).partition(';')[0]}") from None
