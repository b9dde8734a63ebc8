"""The files in a tar archive. One that is cut off or damaged is an error."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from batchmill.errors import BadRow, InputError, quoted
from batchmill.sources.expansion import check_expansion
from batchmill.sources.lines import BLOCK_BYTES, MAX_LINE_BYTES
from batchmill.sources.streams import NAME_IT


class Archive:
    """It lists all members first, so that they can be read in any order. `path` is the user's file."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._tar = tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
        self.members = [member for member in self._tar if member.isfile() or member.islnk() or member.issym()]
        # `tarfile` takes a damaged header, or the end of the file, for the archive's end, which is all zeros.
        file.seek(self._tar.offset)
        if len(file.read(tarfile.BLOCKSIZE)) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it breaks off")
        file.seek(self._tar.offset)
        if any(block.strip(b"\0") for block in iter(partial(file.read, BLOCK_BYTES), b"")):
            raise tarfile.ReadError(f"it is damaged at byte {self._tar.offset:,}, or another archive follows there")
        self._files = {member.name: member for member in self.members if member.isfile()}
        declared_bytes = sum(self._target(member).size for member in self.members)
        check_expansion(path, [declared_bytes], "If the data is real, pack it without links or holes.")

    def read(self, member: tarfile.TarInfo) -> bytes:
        target = self._target(member)
        if not target.isfile():
            raise BadRow(f"{quoted(member.name)} is only a link; pack the archive with `tar --dereference`")
        if target.size > MAX_LINE_BYTES:
            raise BadRow(f"{quoted(member.name)} is larger than the limit of {MAX_LINE_BYTES >> 20} MiB")
        content = self._tar.extractfile(target)
        assert content
        return content.read()

    def _target(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        """`tar` packs the second name of a file as a hard link to the first."""
        return self._files.get(member.linkname, member) if member.islnk() else member


@contextmanager
def open_archive(path: Path, file: IO[bytes]) -> Iterator[Archive]:
    try:
        yield Archive(path, file)
    except tarfile.TarError as error:
        raise InputError(
            f"{path} is not a whole tar archive ({error}). Fetch it again. If it is compressed, {NAME_IT}."
        ) from None
