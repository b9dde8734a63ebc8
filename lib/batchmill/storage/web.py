"""Requests to a web server. fsspec's own do not tell a range from a whole file, nor which version they have read."""

from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from batchmill.storage.remote import Status

DIGEST_MARK = "digest "  # starts the version of an object that has no ETag
SILENT_SECONDS = 60
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_NO_HEAD = (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)


class Answer(NamedTuple):
    etag: str
    is_whole: bool


async def status(files: Any, url: str) -> Status | None:
    """None if the server does not tell the size."""
    async with await _ask(files, "HEAD", url) as response:
        if response.status not in _NO_HEAD:
            return _status_in(response)
    async with await _ask(files, "GET", url, range(1)) as response:  # a signed URL often allows nothing else
        return None if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE else _status_in(response)


async def get(files: Any, url: str, target: Path, wanted: range | None = None, status: Status | None = None) -> Answer:
    """Write the body to `target`. It is the range only if the object has a version by which to check it."""
    has_etag = status and not status.version.startswith(DIGEST_MARK)
    async with await _ask(files, "GET", url, wanted if has_etag else None) as response:
        if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # it has shrunk
            return Answer("", is_whole=False)
        _check(response)
        with target.open("wb") as file:
            async for piece in response.content.iter_any():
                file.write(piece)
        return Answer(response.headers.get("ETag", ""), is_whole=response.status != HTTPStatus.PARTIAL_CONTENT)


async def _ask(files: Any, method: str, url: str, wanted: range | None = None) -> Any:
    from aiohttp import ClientTimeout

    headers = {"Accept-Encoding": "identity"}
    if wanted:
        headers["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
    timeout = ClientTimeout(total=None, sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)
    session = await files.set_session()
    return await session.request(method, files.encode_url(url), headers=headers, timeout=timeout)


def _status_in(response: Any) -> Status | None:
    _check(response)
    headers = response.headers
    size = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
    if not size.isdecimal() or headers.get("Content-Encoding", "identity") != "identity":
        return None
    return Status(int(size), headers.get("ETag", ""))


def _check(response: Any) -> None:
    """`Remote.request` tries only a ConnectionError again."""
    words = f"the server answered {response.status}"
    if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        raise FileNotFoundError(words)
    if response.status in _REFUSED:
        raise PermissionError(words)
    if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR or response.status in _PASSING:
        raise ConnectionError(words)
    if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        raise ValueError(words)
