"""Files that are read from start to end: compressed ones, and text in another encoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow

from batchmill.errors import InputError
from batchmill.sources.expansion import Meter
from batchmill.sources.lines import BLOCK_BYTES, raw_lines

UTF8 = "utf-8"
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def suffix_of(path: Path) -> str:
    """The suffix that names the format, in lower case."""
    return (Path(path.stem) if compression_of(path) else path).suffix.lower()


class _Metered(io.RawIOBase):
    def __init__(self, path: Path, file: IO[bytes], compression: str) -> None:
        def all_sizes() -> Iterator[int]:
            with path.open("rb") as again, pyarrow.input_stream(again, compression) as stream:
                yield from iter(partial(stream.readinto, bytearray(BLOCK_BYTES)), 0)

        self._file, self._stream = file, pyarrow.input_stream(file, compression)
        self._meter = Meter(path, all_sizes, "If the data is real, unpack the file and name that.")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._meter.add(count, self._file.tell())
        return count


@contextmanager
def unpacked(path: Path, file: IO[bytes], compression: str | None) -> Iterator[IO[bytes]]:
    if compression is None:
        yield file
        return
    try:
        yield io.BufferedReader(_Metered(path, file, compression))
    except OSError as error:
        if error.errno:  # the system's, not the decompressor's
            raise
        raise InputError(f"{path} is not a whole {compression} file ({error}). Fetch it again, or rename it.") from None


def utf8_lines(path: Path, file: IO[bytes], encoding: str) -> Iterator[bytes]:
    """Every line as UTF-8, with its ending. UTF-8 itself is passed on unchecked, so that a fault costs one row."""
    if encoding == UTF8:
        yield from raw_lines(path, file.read)
        return
    text = io.TextIOWrapper(file, encoding, newline="")
    try:
        yield from raw_lines(path, lambda size: text.read(size).encode())
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text ({error}). Correct `encoding`.") from None
