"""Digests, and files that are either whole or absent."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
import xxhash

from batchmill.storage.remote import Remote

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)  # a full disk or quota
_CANNOT_FLUSH = (errno.EINVAL, errno.ENOTSUP, errno.EBADF)


def digest_bytes(*pieces: bytes | memoryview) -> str:
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def digest_json(value: object) -> str:
    return digest_bytes(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def sync(path: Path) -> None:
    """Wait until a file is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    """Wait until the folder's list of names is on disk, unless the file system cannot, like some network ones."""
    try:
        sync(folder)
    except OSError as error:
        if error.errno not in _CANNOT_FLUSH:
            raise OSError(error.errno, error.strerror, str(folder)) from error


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Give a temporary path to fill; it becomes `path` in one step, or not at all.

    Unless it is `durable`, a power cut may still damage it, so its readers must check it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        if durable:
            sync(temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        # A failed write names no file, and a failed copy names its source.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, *pieces: bytes | memoryview, durable: bool = True) -> None:
    with replacing(path, durable) as temporary, temporary.open("wb") as file:
        file.writelines(pieces)


def seal(content: dict[str, Any]) -> bytes:
    """JSON that carries its own checksum."""
    return orjson.dumps(content | {"checksum": digest_json(content)}, option=orjson.OPT_INDENT_2)


def unseal(sealed: Any) -> dict[str, Any]:
    """The content of parsed, sealed JSON. Raises ValueError if it has changed."""
    if isinstance(sealed, dict):
        content = {key: value for key, value in sealed.items() if key != "checksum"}
        if sealed.get("checksum") == digest_json(content):
            return content
    raise ValueError("its checksum does not match")


def write_note(path: Path | Remote, content: dict[str, Any]) -> None:
    """A note is a sealed file that only saves work. It can be made again, so it need not survive a power cut."""
    if isinstance(path, Remote):
        path.write(seal(content))
    else:
        write_atomically(path, seal(content), durable=False)


def read_note(path: Path | Remote) -> dict[str, Any] | None:
    """None if the note is missing or damaged."""
    try:
        return unseal(orjson.loads(path.read() if isinstance(path, Remote) else path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None


def fault_of(path: Path, size: int, digest: str | None) -> str | None:
    """How the file differs from this size and digest, in words that follow its name. None if it does not."""
    try:
        actual_size = path.stat().st_size
        if actual_size != size:
            return f"has {actual_size:,} bytes, not {size:,}"
        if digest and digest_file(path) != digest:
            return "does not match its digest"
    except FileNotFoundError:
        return "is missing"
    return None
