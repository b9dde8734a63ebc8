"""The format `files`: each text file is a row, as in IMDB's reviews or a tree of source code."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.cache.origins import WHOLE_FILE
from batchmill.columns.arrays import strings
from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.boundaries import LEAST_FILE_WEIGHT, cut_items
from batchmill.sources.file_checks import LFS_POINTER
from batchmill.sources.folders import DIGESTS_ONLY, Scanned, scan_files
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import MAX_LINE_BYTES
from batchmill.sources.streams import UTF8, compression_of, unpacked
from batchmill.storage.remote_path import path_of
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import name_key
from batchmill.tabular.file_trees import WHOLE_FILES, FileTree
from batchmill.tabular.first_lines import SET_ENCODING
from batchmill.tabular.index import LISTING
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.records import Record
from batchmill.tabular.row_writing import write_records

TOO_LARGE = f"is larger than the limit of {MAX_LINE_BYTES >> 20} MiB for a row"


@dataclass(frozen=True)
class TextFile:
    name: str  # from the top of its tree
    folder: str
    file: InputFile | str  # or why it cannot be read


def files_shards(table: TableFile) -> Iterator[PlannedShard]:
    tree = table.path
    assert isinstance(tree, FileTree)
    names = tree.names()
    notes = []
    loose = [name for name in names if "/" not in name]
    if "folder" in map(name_key, table.needs.optional) and 0 < len(loose) < len(names):
        notes.append(
            f"{tree.top}: passed over {counted(len(loose), 'file')} beside the folders, such as {quoted(loose[0])}"
        )
        names = [name for name in names if "/" in name]
    scans = scan_files(table.inputs, tree.top, names, DIGESTS_ONLY, choice=tree.pattern)
    for files in cut_items(map(partial(_weighed, tree), names, scans), table.asked.chunk_bytes):
        of_files = partial(
            index_files,
            files=files,
            written=tree.written.as_posix() if _needs_paths(table.asked) else "",
            encoding=table.reading.encoding or UTF8,
            asked=table.asked,
        )
        yield PlannedShard(of_files, Source(file=str(tree.top), unit=WHOLE_FILE), notes)


FILES = Reader(WHOLE_FILES, (), files_shards, keys=("encoding",))


def _needs_paths(asked: Asked) -> bool:
    """Otherwise the folder may be renamed without a rebuild."""
    return asked.whole or "path" in map(name_key, asked.columns)


def _weighed(tree: FileTree, name: str, scanned: Scanned | str) -> tuple[TextFile, str, int]:
    path = tree.top / name
    if isinstance(scanned, str):
        return TextFile(name, path.parent.name, scanned), name, LEAST_FILE_WEIGHT
    file = InputFile(path, scanned.digest, scanned.size)
    return TextFile(name, path.parent.name, file), name, max(scanned.size, LEAST_FILE_WEIGHT)


@shard("tabular.files")
def index_files(out: Output, *, files: Sequence[TextFile], written: str, encoding: str, asked: Asked) -> IndexFacts:
    out.part(LISTING, {"name": strings([file.name for file in files])})
    return write_records(out, files, partial(_record, path_of(written), encoding), asked)


def _record(top: Path, encoding: str, entry: TextFile) -> Record:
    return {"text": _text_of(entry.file, encoding), "path": str(top / entry.name), "folder": entry.folder}


def _text_of(file: InputFile | str, encoding: str) -> str:
    """Without a byte-order mark, and with LF at the end of each line."""
    content = _content_of(file)
    if content.startswith(LFS_POINTER):
        raise BadRow("is a Git LFS pointer, not the data; fetch it with `git lfs pull`")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError:
        raise BadRow(f"is not {encoding} text; {SET_ENCODING}") from None
    if "\0" in text:
        raise BadRow(f"is not {encoding} text; choose the text files with a pattern, or {SET_ENCODING}")
    return text.removeprefix("\ufeff")


def _content_of(file: InputFile | str) -> bytes:
    if isinstance(file, str):
        raise BadRow(file)
    if file.size > MAX_LINE_BYTES:
        raise BadRow(TOO_LARGE)
    stored = io.BytesIO(file.read())
    try:
        with unpacked(file.path, stored, compression_of(file.path)) as stream:
            content = stream.read(MAX_LINE_BYTES + 1)
    except InputError as error:  # damage, which spoils only this row
        raise BadRow(str(error).removeprefix(f"{file.path} ")) from None
    if len(content) > MAX_LINE_BYTES:
        raise BadRow(TOO_LARGE)
    return content
