"""The content of a compressed file, a piece at a time. A file that is cut off or damaged is an error."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow
import zstandard

from batchmill.errors import InputError, quoted
from batchmill.sources.expansion import check_expansion
from batchmill.sources.file_checks import refuse_lfs_pointer
from batchmill.sources.folder_entries import is_leftover
from batchmill.sources.lines import BLOCK_BYTES

UNPACK_IT = "If the data is real, unpack the file and name that."
MAX_WINDOW_BYTES = 1 << 31  # of zstd; `--long=31` gives it, and the library takes no more
FED_BYTES = 1 << 10  # zstd cannot be told how much to give back, and turns this many into 32 MiB at most
_PADDING = b"\0"  # xz allows it between frames
_ENCRYPTED = 1  # a bit of a zip member's flags
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile)


def pieces(path: Path, file: IO[bytes], compression: str) -> Iterator[bytes]:
    with _naming_damage(path, compression):
        if compression == "zip":
            yield from _zip_pieces(path, file)
        elif compression == "xz":
            yield from _frame_pieces(file, lzma.LZMADecompressor)
        elif compression == "zstd":
            yield from _frame_pieces(file, zstandard.ZstdDecompressor(max_window_size=MAX_WINDOW_BYTES).decompressobj)
        else:
            stream = pyarrow.input_stream(file, compression)
            yield from iter(partial(stream.read, BLOCK_BYTES), b"")


def zipped_name(path: Path) -> str:
    """The name of the one file in a zip archive."""
    refuse_lfs_pointer(path)
    with _naming_damage(path, "zip"), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        return _only_member(path, archive).filename


@contextmanager
def _naming_damage(path: Path, compression: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise InputError(f"{path} is packed in a way that cannot be read ({error}). Unpack it.") from None
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # the system's error, not the decompressor's
            raise
        if "memory" in str(error):
            raise InputError(
                f"{path} has a {compression} window that is past the limit of {MAX_WINDOW_BYTES >> 30} GiB, "
                f"or past the free memory ({error}). Unpack it."
            ) from None
        raise InputError(f"{path} is not a whole {compression} file ({error}). Fetch it again, or rename it.") from None


def _frame_pieces(file: IO[bytes], new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Frame after frame. zstandard's own reader takes a cut-off frame for the end, and lzma's a damaged later one."""
    frame = None
    while data := file.read(FED_BYTES):
        if frame is None:
            data = data.lstrip(_PADDING)
        while data:
            frame = frame or new_decompressor()
            yield frame.decompress(data)
            if not frame.eof:
                break
            data = frame.unused_data.lstrip(_PADDING)
            frame = None
    if frame:
        raise EOFError("it breaks off")


def _zip_pieces(path: Path, file: IO[bytes]) -> Iterator[bytes]:
    with zipfile.ZipFile(file) as archive:
        member = _only_member(path, archive)
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{path} needs a password. Unpack it.")
        if member.compress_type not in _ZIP_METHODS:
            raise NotImplementedError(f"zip's method {member.compress_type}")
        if member.header_offset < 0:
            raise zipfile.BadZipFile("its start is missing")
        check_expansion(path, [member.file_size], UNPACK_IT)
        with archive.open(member) as stream:
            yield from iter(partial(stream.read, BLOCK_BYTES), b"")


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [member for member in archive.infolist() if _is_data(member.filename)]
    if not members:
        raise InputError(f"{path} is a zip archive without a file in it.")
    if len(members) > 1:
        first, second = (quoted(member.filename) for member in members[:2])
        raise InputError(
            f"{path} holds {len(members):,} files, such as {first} and {second}, and a .zip is read only if it "
            "holds one. Unpack it, and name the files that you need."
        )
    return members[0]


def _is_data(name: str) -> bool:
    """Whether a member is a file, and not one that an archiver or a file manager has added."""
    name = name.replace("\\", "/")
    place = PurePosixPath(name)
    was_added = place.name.startswith(".") or any(map(is_leftover, place.parts))
    return not name.endswith("/") and not was_added
