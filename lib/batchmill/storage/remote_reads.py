"""Reading one version of an object. Bytes of any other version are an error, so all that is read may be remembered."""

from __future__ import annotations

import errno
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from batchmill.errors import InputError
from batchmill.storage import web
from batchmill.storage.files import digest_file, digest_json
from batchmill.storage.forks import thread_lock
from batchmill.storage.remote import Remote, Status
from batchmill.storage.scratch import own_scratch

BLOCK_BYTES = 256 << 10  # the least that a request asks for
REQUEST_BYTES = 16 << 20  # the most, where a whole object is read
HELD_BYTES = 64 << 20  # of the latest blocks, in each process

Result = TypeVar("Result")


@dataclass(frozen=True)
class Version:
    remote: Remote
    status: Status
    tag: str = field(init=False)  # it covers the query too, since that may choose the file, and hides it

    def __post_init__(self) -> None:
        object.__setattr__(self, "tag", digest_json([self.status.version, self.remote.query]))


def changed(place: object) -> InputError:
    return InputError(f"{place} changed during the build. Build again once it is written.")


def status_of(remote: Remote) -> Status:
    """An object whose server tells no version is fetched, and its digest stands for one."""
    with _as_io_error(remote):
        status = _run(remote, web.status) if remote.is_web else remote.status()
        if status and status.version:
            return status
        copy = _new_file()
        _download(remote, copy)
    status = Status(copy.stat().st_size, web.DIGEST_MARK + digest_file(copy))
    _keep(Version(remote, status), copy)
    return status


def read(version: Version, start: int, size: int, ahead: int = 0) -> bytes:
    """In one request at most, which takes `ahead` more bytes for the next reads."""
    stop = min(start + size, version.status.size)
    if start >= stop:
        return b""
    if copy := _copies.get(version):
        with copy.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)
    numbers = range(start // BLOCK_BYTES, (stop - 1) // BLOCK_BYTES + 1)
    blocks = {number: block for number in numbers if (block := _held.get(version, number))}
    if missing := [number for number in numbers if number not in blocks]:
        first = missing[0] * BLOCK_BYTES
        last = min((missing[-1] + 1 + ahead // BLOCK_BYTES) * BLOCK_BYTES, version.status.size)
        data = _fetch(version, first, last)
        for number, at in enumerate(range(0, len(data), BLOCK_BYTES), missing[0]):
            blocks[number] = data[at : at + BLOCK_BYTES]
            _held.put(version, number, blocks[number])
    skipped = start % BLOCK_BYTES
    return b"".join(blocks[number] for number in numbers)[skipped : skipped + stop - start]


def write_copy(version: Version, target: Path) -> None:
    with target.open("wb") as file:
        for start in range(0, version.status.size, REQUEST_BYTES):
            file.write(read(version, start, REQUEST_BYTES))


def kept_copy(version: Version) -> Path:
    """A local file, which lasts as long as this process."""
    with thread_lock(f"copy of {version.remote}"):
        if version not in _copies:
            copy = _new_file()
            write_copy(version, copy)
            _keep(version, copy)
    return _copies[version]


class _HeldBlocks:
    def __init__(self) -> None:
        self._blocks: OrderedDict[tuple[Version, int], bytes] = OrderedDict()  # the oldest first
        self._bytes = 0

    def get(self, version: Version, number: int) -> bytes | None:
        return self._blocks.get((version, number))

    def put(self, version: Version, number: int, block: bytes) -> None:
        with thread_lock("held blocks"):
            self._bytes += len(block) - len(self._blocks.pop((version, number), b""))
            self._blocks[version, number] = block
            while self._bytes > HELD_BYTES:
                self._bytes -= len(self._blocks.popitem(last=False)[1])


_held = _HeldBlocks()
_copies: dict[Version, Path] = {}


def _keep(version: Version, copy: Path) -> None:
    if _copies.setdefault(version, copy) != copy:
        copy.unlink()


def _new_file() -> Path:
    return own_scratch().folder() / uuid.uuid4().hex


def _fetch(version: Version, start: int, stop: int) -> bytes:
    remote, status = version.remote, version.status
    try:
        with _as_io_error(remote):
            if remote.is_web:
                data = _from_web(version, start, stop)
            elif remote.scheme == "s3":
                data = _run(remote, partial(_from_s3, etag=status.version, start=start, stop=stop))
            else:  # fsspec does not say which version it has read there
                data = remote.read(start, stop - start)
                data = data if remote.status() == status else None
    except FileNotFoundError:
        data = None
    if data is None or len(data) != stop - start:
        raise changed(remote)
    return data


async def _from_s3(files: Any, path: str, etag: str, start: int, stop: int) -> bytes | None:
    bucket, key, _ = files.split_path(path)
    try:
        answer = await files._call_s3("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}")
    except OSError as error:
        if "InvalidRange" in str(error.__cause__):  # it has shrunk
            return None
        raise
    try:
        return bytes(await answer["Body"].read()) if answer["ETag"].strip('"') == etag.strip('"') else None
    finally:
        answer["Body"].close()


def _from_web(version: Version, start: int, stop: int) -> bytes | None:
    """A server that sends all in place of a range is asked only once."""
    remote, status = version.remote, version.status
    copy = _new_file()
    try:
        answer = _run(remote, partial(web.get, target=copy, wanted=range(start, stop), status=status))
        is_digest = status.version.startswith(web.DIGEST_MARK)
        found = web.DIGEST_MARK + digest_file(copy) if is_digest and answer.is_whole else answer.etag
        if found != status.version:
            return None
        if not answer.is_whole:
            return copy.read_bytes()
        if copy.stat().st_size != status.size:
            return None
        _keep(version, copy.rename(_new_file()))
        return read(version, start, stop - start)
    finally:
        copy.unlink(missing_ok=True)


def _download(remote: Remote, target: Path) -> None:
    if remote.is_web:
        _run(remote, partial(web.get, target=target))
    else:
        remote.request(lambda files, path: files.get_file(path, str(target)))


def _run(remote: Remote, call: Callable[[Any, str], Awaitable[Result]]) -> Result:
    def on_its_loop(files: Any, path: str) -> Result:
        from fsspec.asyn import sync

        result: Result = sync(files.loop, call, files, path)
        return result

    return remote.request(on_its_loop)


@contextmanager
def _as_io_error(remote: Remote) -> Iterator[None]:
    """Readers take an OSError without a number for damage in the file."""
    try:
        yield
    except ConnectionError as error:
        raise OSError(errno.EIO, str(error), remote.url) from None
