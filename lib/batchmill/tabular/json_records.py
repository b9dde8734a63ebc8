"""The records of a JSON file that is not JSON Lines: the items of its array, which may lie inside an object."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from batchmill.errors import InputError
from batchmill.sources.inputs import InputFile
from batchmill.sources.json_stream import JsonStream, text_of
from batchmill.sources.lines import BLOCK_BYTES, MAX_LINE_BYTES
from batchmill.sources.streams import NAME_IT, UTF8, compression_of
from batchmill.tabular.cells import listed, name_key
from batchmill.tabular.first_lines import SET_ENCODING
from batchmill.tabular.options import Reading
from batchmill.tabular.reader import TableFile


@dataclass(frozen=True)
class JsonFile:
    """A file and how it is saved, as a shard's argument."""

    file: InputFile
    compression: str | None
    encoding: str
    skip_lines: int

    @classmethod
    def of(cls, table: TableFile) -> Self:
        head_of(table.path, table.reading)  # only to refuse a file that is not text
        encoding = table.reading.encoding or UTF8
        return cls(table.inputs.file(table.path), compression_of(table.path), encoding, table.reading.skip_rows or 0)

    @contextmanager
    def stream(self) -> Iterator[JsonStream]:
        path = self.file.path
        with self.file.open() as raw, text_of(path, raw, self.compression, self.encoding, self.skip_lines) as text:
            yield JsonStream(path, text, self.skip_lines)


@contextmanager
def _opened(path: Path, reading: Reading, errors: str) -> Iterator[IO[str]]:
    encoding, skipped = reading.encoding or UTF8, reading.skip_rows or 0
    with path.open("rb") as raw, text_of(path, raw, compression_of(path), encoding, skipped, errors) as text:
        yield text


@contextmanager
def peeked(path: Path, reading: Reading) -> Iterator[JsonStream]:
    """For a look at a file outside any shard, so its digest is not checked."""
    with _opened(path, reading, "strict") as text:
        yield JsonStream(path, text, reading.skip_rows or 0)


def head_of(path: Path, reading: Reading) -> str:
    """The start of a file, which may be one very long line."""
    with _opened(path, reading, "replace") as text:
        head = text.read(BLOCK_BYTES).lstrip("\ufeff \t\n")
    if "\0" in head.partition("\n")[0]:
        raise InputError(
            f"{path} is not {reading.encoding or 'UTF-8'} text. If it is text, {SET_ENCODING}. "
            f"If it is compressed, {NAME_IT}."
        )
    return head


def top_records(stream: JsonStream) -> Iterator[Any]:
    """The items of each array at the top, or each object there. `cat` and `jq` write several in one file."""
    while mark := stream.peek():
        if mark == "[":
            yield from stream.items()
        elif mark == "{":
            yield stream.value()
        else:
            raise stream.fault("invalid JSON (there is other text after its end). Remove that.")


def records_under(stream: JsonStream, name: str, advice: str, most_chars: int = MAX_LINE_BYTES) -> Iterator[Any]:
    """The items of the array that each object at the top has under this dotted name. `advice` is for a file without."""
    while mark := stream.peek():
        if mark != "{":
            raise stream.fault(f"this is not an object, so it has no array `{name}`. {advice}")
        others: list[str] = []
        arrays = 0
        for _ in _arrays_named(stream, name_key(name), "", others):
            arrays += 1
            if arrays > 1:
                raise stream.fault(f"a second array is named `{name}`. Rename one.")
            yield from stream.items(most_chars)
        if not arrays:
            raise InputError(f"{stream.path} has no array `{name}`; it has {listed(others) or 'no field'}. {advice}")


def _arrays_named(stream: JsonStream, key: str, prefix: str, others: list[str]) -> Iterator[None]:
    """Stops before each such array in the next object, and adds the names of all else to `others`."""
    for field in stream.fields():
        name = prefix + field
        if name_key(name) == key and stream.peek() == "[":
            yield
        elif key.startswith(f"{name_key(name)}.") and stream.peek() == "{":
            yield from _arrays_named(stream, key, f"{name}.", others)
        else:
            others.append(name.encode(errors="replace").decode())
            stream.skip()


class Outline(NamedTuple):
    names: list[str]  # of an object's fields
    arrays: list[str]  # those that hold objects, which may be the records


def outline(stream: JsonStream) -> Outline:
    """Of the object that comes next."""
    found = Outline([], [])
    for field in stream.fields():
        name = field.encode(errors="replace").decode()
        found.names.append(name)
        if stream.peek() != "[":
            stream.skip()
        elif dict in set(map(type, stream.items())):
            found.arrays.append(name)
    return found
