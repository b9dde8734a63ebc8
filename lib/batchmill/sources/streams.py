"""Files that are read from start to end: compressed ones, and text in another encoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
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
    """The suffix that names the format, in lower case: `.csv` for `rows.CSV.gz`."""
    unpacked_path = Path(path.stem) if compression_of(path) else path
    return unpacked_path.suffix.lower()


@contextmanager
def unpacked(path: Path, file: IO[bytes], compression: str | None) -> Iterator[IO[bytes]]:
    """The content of the open file, decompressed if need be."""
    if compression is None:
        yield file
        return
    try:
        yield io.BufferedReader(_Decompressor(path, file, compression))
    except OSError as error:
        if error.errno:  # the system's error, not the decompressor's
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


class _Decompressor(io.RawIOBase):
    """Refuses a file that expands past its limit."""

    def __init__(self, path: Path, file: IO[bytes], compression: str) -> None:
        def all_sizes() -> Iterator[int]:
            buffer = bytearray(BLOCK_BYTES)
            with path.open("rb") as reopened, pyarrow.input_stream(reopened, compression) as stream:
                while count := stream.readinto(buffer):
                    yield count

        self._file = file
        self._stream = pyarrow.input_stream(file, compression)
        self._meter = Meter(path, all_sizes, "If the data is real, unpack the file and name that.")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._meter.add(count, self._file.tell())
        return count
