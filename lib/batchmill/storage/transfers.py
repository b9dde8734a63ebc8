"""Moving files of a known digest between disks and buckets. Whatever passes through this process is hashed."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import xxhash

from batchmill.errors import CacheError
from batchmill.storage.files import fault_of, replacing
from batchmill.storage.remote import Remote

THREADS = 16  # requests at once
PIECE_BYTES = 16 << 20  # a larger file is read in ranges, so that it is never whole in memory
READS = 3  # a byte may change on its way, so only so many wrong reads show that the object itself is damaged

Place = Path | Remote
Item = TypeVar("Item")
Result = TypeVar("Result")


class Damaged(Exception):
    """Its text follows the name of the file that was read."""


def discard_damaged(file: Place, fault: str | Damaged) -> CacheError:
    """Remove a file of the store, so that its shard runs again. Gives the error that tells of it."""
    if isinstance(file, Remote):
        file.remove()
    else:
        file.unlink(missing_ok=True)
    return CacheError(f"{file} in the store {fault}. Build again, and it will be written anew.")


def at_once(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """In threads. After a failure no more are started."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(request, items))


def copy_checked(source: Place, target: Place, size: int, digest: str, durable: bool = True) -> None:
    """The target becomes this very file, or stays as it was."""
    if isinstance(target, Path):
        with replacing(target, durable) as temporary:
            _fill(temporary, source, size, digest)
    elif isinstance(source, Path):
        _raise_if(fault_of(source, size, digest))
        target.upload(source)
    else:
        with TemporaryDirectory() as folder:
            _fill(Path(folder, digest), source, size, digest)
            target.upload(Path(folder, digest))


def remote_fault(source: Remote, size: int, digest: str, keep_in: Path | None = None) -> str | None:
    """Like `fault_of`, for an object. With `keep_in`, what is read is written to that file."""
    for _ in range(READS):
        try:
            read_size, read_digest = _read(source, size, keep_in)
        except FileNotFoundError:
            return "is missing"
        if (read_size, read_digest) == (size, digest):
            return None
    return "does not match its digest" if read_size == size else f"has {read_size:,} bytes, not {size:,}"


def _fill(file: Path, source: Place, size: int, digest: str) -> None:
    if isinstance(source, Remote):
        _raise_if(remote_fault(source, size, digest, keep_in=file))
    else:
        _raise_if(fault_of(source, size, digest))
        shutil.copyfile(source, file)


def _raise_if(fault: str | None) -> None:
    if fault:
        raise Damaged(fault)


def _read(source: Remote, expected: int, keep_in: Path | None) -> tuple[int, str]:
    size, digest = 0, xxhash.xxh3_128()
    with (keep_in or Path(os.devnull)).open("wb") as file:
        for piece in _pieces(source, expected):
            size += len(piece)
            digest.update(piece)
            file.write(piece)
    return size, digest.hexdigest()


def _pieces(source: Remote, expected: int) -> Iterator[bytes]:
    if expected <= PIECE_BYTES:
        yield source.read()
        return
    size = source.status().size  # a range past the end of a cut object would be an error
    for start in range(0, size, PIECE_BYTES):
        yield source.read(start, min(PIECE_BYTES, size - start))
