"""Objects in a bucket or on a web server, through fsspec. Every request is retried, and no message shows a secret."""

from __future__ import annotations

import errno
import logging
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from batchmill.errors import BatchmillError, InputError, cause_of

RETRY_DELAYS = [0.2, 0.5, 1.0, 2.0, 4.0, 8.0]  # seconds; a provider's own package may retry too
EXTRAS = {"s3": "s3", "gs": "gs", "gcs": "gs", "http": "http", "https": "http", "hf": "hf"}  # by scheme
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9]*)://(?:(?P<user>[^/]*)@)?(?P<rest>.*)", re.DOTALL)
_VERSION_FIELDS = ("ETag", "generation", "etag", "xet_hash", "blob_id", "Content-MD5", "Last-Modified")
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_LEAST_SECRET = 6  # characters; a shorter value would blot out ordinary words
_LASTING_CODES = {"InvalidBucketName", "InvalidRequest", "InvalidArgument", "NotImplemented", "PermanentRedirect"}

Result = TypeVar("Result")


class Conflict(BatchmillError):
    """Someone else has written the object meanwhile."""


class Status(NamedTuple):
    size: int
    version: str  # such as the ETag; empty if the server gives none


class Dated(NamedTuple):
    size: int
    written: float


def is_url(place: object) -> bool:
    match = _URL.fullmatch(place) if isinstance(place, str) else None
    return bool(match and match["scheme"] in EXTRAS)


@dataclass(frozen=True, order=True)
class Remote:
    """An object, or a folder of them. Its text leaves out a password and a query, which only requests get."""

    url: str
    user: str = field(default="", repr=False, compare=False)
    query: str = field(default="", repr=False, compare=False)

    @classmethod
    def of(cls, url: str) -> Remote:
        match = _URL.fullmatch(url)
        assert match, "not a URL"
        scheme, user = match["scheme"], match["user"] or ""
        is_web = EXTRAS[scheme] == "http"
        # Only a web address has a query. In a bucket, `?` is a wildcard.
        rest, _, query = match["rest"].partition("?") if is_web else (match["rest"], "", "")
        remote = cls(f"{scheme}://{rest.rstrip('/')}", user, query)
        if not is_web and ":" in rest.partition("/")[0]:  # a secret with a slash in it, so it is not shown
            raise InputError(f"A {scheme}:// URL has credentials in it. Put them where the provider's tools find them.")
        if not is_web and user:
            raise InputError(f"{remote} has credentials in its URL. Put them where the provider's own tools find them.")
        return remote

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Remote:
        return Remote(f"{self.url}/{name}", self.user, self.query)

    @property
    def scheme(self) -> str:
        return self.url.partition(":")[0]

    @property
    def is_web(self) -> bool:
        return EXTRAS.get(self.scheme) == "http"

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Remote:
        return Remote(self.url.rpartition("/")[0], self.user, self.query)

    def status(self) -> Status:
        """Raises FileNotFoundError, as all reads do, if there is no such object."""
        info = self.request(lambda files, path: files.info(path, **self._afresh))
        if info["type"] != "file":
            raise FileNotFoundError(errno.ENOENT, "It is a folder", self.url)
        return _status_of(info)

    def listing(self) -> dict[str, Status]:
        """All objects below this folder, by their names from here, in sorted order."""
        return {name: _status_of(info) for name, info in self.request(self._objects).items()}

    def dated_listing(self) -> dict[str, Dated]:
        """The same objects with their times, which only a bucket tells."""
        return {name: _dated(info) for name, info in self.request(self._objects).items()}

    def names(self) -> list[str]:
        """Of the objects and folders directly in this folder, in sorted order."""
        paths = self.request(lambda files, path: files.ls(path, detail=False))
        return sorted({path.rstrip("/").rpartition("/")[2] for path in paths})

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        """In one request. With `size`, fewer bytes mean that the object ends there."""
        if size == 0:
            return b""
        if size is not None:
            return bytes(self.request(lambda files, path: files.cat_file(path, start=start, end=start + size)))
        options = {"max_concurrency": 1} if self.scheme == "s3" else {}  # or it asks for the size first
        return bytes(self.request(lambda files, path: files.cat_file(path, **options)))[start:]

    def write(self, data: bytes) -> None:
        self.request(lambda files, path: files.pipe_file(path, data))

    def write_if(self, data: bytes, version: str | None) -> None:
        """Only if the object still has this version; with None, only if there is none. Otherwise raises `Conflict`."""
        if version is None:
            condition = {"mode": "create"}
        elif self.scheme == "s3":
            condition = {"IfMatch": version}
        else:  # fsspec has no such condition for other providers, so a moment is left between the check and the write
            condition = {}
            if self.status().version != version:
                raise Conflict(f"{self} was written by someone else meanwhile")
        try:
            self.request(lambda files, path: files.pipe_file(path, data, **condition))
        except Conflict:
            if self.read() != data:  # else an earlier try has arrived, though its answer was lost
                raise

    def upload(self, file: Path) -> None:
        self.request(lambda files, path: files.put_file(str(file), path))

    def copy_from(self, other: Remote) -> None:
        """Within one provider, which does it without sending the bytes here."""
        self.request(lambda files, path: files.cp_file(other.url, path))

    def remove(self) -> None:
        self.request(lambda files, path: files.rm_file(path))

    def request(self, call: Callable[[Any, str], Result]) -> Result:
        """`call` gets the fsspec file system and the path. A fault that may pass is tried again."""
        files = _file_system(self.scheme)
        for delay in [*RETRY_DELAYS, None]:
            try:
                return call(files, self.with_secrets())
            except Exception as error:
                fault = self._lasting_fault(error)
                if fault is None and delay is None:
                    fault = ConnectionError(f"{self} did not answer: {self.scrubbed(cause_of(error))}")
            if fault:  # raised here, so that the provider's own error, which may show a secret, is not its context
                raise fault
            time.sleep(delay or 0)
        raise AssertionError("the last try has no delay")

    def scrubbed(self, text: str) -> str:
        values = [value for pair in self.query.split("&") for value in pair.split("=", 1)[-1:]]
        secrets = [self.query, self.user, *self.user.split(":"), *values, *map(os.getenv, _SECRET_VARIABLES)]
        for secret in filter(None, secrets):
            if len(secret) >= _LEAST_SECRET:
                for spelling in (secret, unquote(secret), quote(secret, safe="")):
                    text = text.replace(spelling, "***")
        return re.sub(r"(https?://)(?:[^\s/]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?", r"\1\2", text)  # also of a redirect

    def _objects(self, files: Any, path: str) -> dict[str, dict[str, Any]]:
        start = f"{files._strip_protocol(path)}/"
        found = files.find(start, detail=True, **self._afresh).items()
        objects = {name.removeprefix(start): info for name, info in found if name.startswith(start)}
        return {name: objects[name] for name in sorted(objects) if objects[name]["type"] == "file"}

    @property
    def _afresh(self) -> dict[str, bool]:
        """The Hub's file system remembers listings, whatever it is told at its start."""
        return {"refresh": True} if self.scheme == "hf" else {}

    def with_secrets(self) -> str:
        url = self.url.replace("://", f"://{self.user}@", 1) if self.user else self.url
        return f"{url}?{self.query}" if self.query else url

    def _lasting_fault(self, error: Exception) -> Exception | None:
        """What to raise, or None if waiting may help. Providers wrap the server's answer in errors of their own."""
        answer = _answer_behind(error)
        cause = self.scrubbed(cause_of(error))
        if isinstance(error, FileExistsError) or answer.status in (409, 412):
            return Conflict(f"{self} was written by someone else meanwhile")
        if answer.code == "NoSuchBucket":
            return InputError(f"{self}: the bucket does not exist.")
        if "Credentials" in type(error).__name__:
            return InputError(f"{self}: no credentials were found ({cause}). Set them as for the provider's own tools.")
        if isinstance(error, PermissionError) or answer.status in (401, 403):
            return InputError(f"{self}: access was refused ({cause}). Check the credentials and their permissions.")
        is_unanswered = answer.status is None and isinstance(error.__cause__, OSError | TimeoutError)
        if isinstance(error, FileNotFoundError) and answer.status in (None, 404) and not is_unanswered:
            return FileNotFoundError(errno.ENOENT, "No such object", self.url)
        if answer.code in _LASTING_CODES or isinstance(error, ValueError | TypeError | NotImplementedError):
            return InputError(f"{self} cannot be used: {cause}")
        return None


class _Answer(NamedTuple):
    status: int | None
    code: str | None


def _answer_behind(error: BaseException | None) -> _Answer:
    while error:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore's
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return _Answer(status, response.get("Error", {}).get("Code"))
        status = getattr(response, "status_code", None) or getattr(error, "status", None)
        if isinstance(status, int):
            return _Answer(status, None)
        error = error.__cause__
    return _Answer(None, None)


def _status_of(info: dict[str, Any]) -> Status:
    version = next((str(info[name]) for name in _VERSION_FIELDS if info.get(name)), "")
    return Status(int(info["size"] or 0), version)


def _dated(info: dict[str, Any]) -> Dated:
    written = info.get("LastModified") or info["mtime"]  # as S3 and Google call it
    return Dated(int(info["size"]), written.timestamp())


def _file_system(scheme: str) -> Any:
    """fsspec keeps one for each process. It remembers no listings, since others write to a bucket too."""
    try:
        import fsspec

        logging.getLogger("fsspec.http").setLevel(logging.INFO)  # below that, it logs each URL with its secrets
        return fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError:
        advice = f"Run `pip install '.[{EXTRAS[scheme]}]'` in batchmill's folder."
        raise InputError(f"URLs that start with {scheme}:// need an extra. {advice}") from None
