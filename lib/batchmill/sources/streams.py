"""Files that are read from start to end: compressed ones, and text in another encoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from batchmill.errors import InputError
from batchmill.sources.block_stream import BlockStream
from batchmill.sources.compression import UNPACK_IT, pieces, zipped_name
from batchmill.sources.expansion import Meter
from batchmill.sources.lines import raw_lines

UTF8 = "utf-8"
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
NAME_IT = "end its name in .gz, .zst, .bz2, .xz or .zip"


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def suffix_of(path: Path) -> str:
    """The suffix that names the format, in lower case: `.csv` for `rows.CSV.gz`, or for a .zip of `rows.csv`."""
    compression = compression_of(path)
    if compression is None:
        return path.suffix.lower()
    own_suffix = Path(path.stem).suffix.lower()
    if compression != "zip":
        return own_suffix
    member = zipped_name(path).lower().removesuffix(".zip")  # older pandas names the member as the archive
    return Path(member).suffix or own_suffix


@contextmanager
def unpacked(path: Path, file: IO[bytes], compression: str | None) -> Iterator[IO[bytes]]:
    """The content of the open file, decompressed if need be."""
    yield io.BufferedReader(BlockStream(_metered_pieces(path, file, compression))) if compression else file


@contextmanager
def lines_of(
    path: Path, file: IO[bytes], compression: str | None, encoding: str, skip_lines: int
) -> Iterator[Iterator[bytes]]:
    """The open file's lines after its first ones, as `utf8_lines` gives them."""
    with unpacked(path, file, compression) as stream:
        yield islice(utf8_lines(path, stream, encoding), skip_lines, None)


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


def _metered_pieces(path: Path, file: IO[bytes], compression: str) -> Iterator[bytes]:
    """Refuses a file that expands past its limit."""

    def all_sizes() -> Iterator[int]:
        with path.open("rb") as reopened:
            yield from map(len, pieces(path, reopened, compression))

    meter = Meter(path, all_sizes, UNPACK_IT)
    for piece in filter(None, pieces(path, file, compression)):
        meter.add(len(piece), file.tell())
        yield piece
