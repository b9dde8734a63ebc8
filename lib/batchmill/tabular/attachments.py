"""Files that a table holds in its cells, such as photos in Parquet. They are stored apart from the other cells."""

from collections.abc import Mapping
from typing import Any, Self

import orjson

from batchmill.errors import BadRow
from batchmill.pipeline.ranges import Extent
from batchmill.storage.files import digest_bytes
from batchmill.tabular.cells import Cell, cell_of

MAX_NAME_BYTES = 4096
NAMED_BY_DIGEST = 12  # characters of the digest that name a file without a name


class Attached(str):
    """A cell that holds a file, on its way into the store. As text, it is the file's name."""

    content: bytes
    digest: str

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        digest = digest_bytes(content)
        cell = cls(name.strip() or digest[:NAMED_BY_DIGEST])
        cell.content = content
        cell.digest = digest
        return cell


class Attachment(str):
    """Such a cell as it is read back from the store."""

    extent: Extent

    @classmethod
    def of(cls, stored: str) -> Self:
        name, *extent = orjson.loads(stored)
        cell = cls(name)
        cell.extent = Extent(*extent)
        return cell


class Attachments:
    """The files of one chunk, end to end. Equal ones are kept once."""

    def __init__(self) -> None:
        self.contents: list[bytes] = []
        self._extents: dict[str, Extent] = {}
        self._size = 0

    def add(self, cell: Attached | Attachment) -> str:
        """Gives the text from which `Attachment.of` finds it again."""
        if isinstance(cell, Attachment):  # it stays where an earlier step has put it
            return orjson.dumps([cell, *cell.extent]).decode()
        if cell.digest not in self._extents:
            self._extents[cell.digest] = Extent(cell.digest, self._size, len(cell.content))
            self.contents.append(cell.content)
            self._size += len(cell.content)
        return orjson.dumps([cell, *self._extents[cell.digest]]).decode()


def file_cell(value: Any, column: str) -> Cell:
    """A file's name, its bytes, or both in the form of Hugging Face `datasets`: `{"bytes": ..., "path": ...}`."""
    if isinstance(value, bytes) and not _spells_a_name(value):
        return Attached.of("", value)
    if not is_file_struct(value):
        return cell_of(value, column)
    name = cell_of(value.get("path"), f"{column}.path")
    content = value.get("bytes")
    if content is None:
        return name
    if not isinstance(content, bytes):
        raise BadRow(f"`{column}.bytes` is a {type(content).__name__}, not bytes; save the table as Parquet")
    return Attached.of(name if isinstance(name, str) else "", content)


def is_file_struct(value: object) -> bool:
    return isinstance(value, Mapping) and "bytes" in value


def _spells_a_name(value: bytes) -> bool:
    """Some tools save text as bytes. A file's own bytes are never one printable line."""
    try:
        return len(value) <= MAX_NAME_BYTES and value.decode().isprintable()
    except UnicodeError:
        return False
