"""A URL that serves as a read-only `Path`, so that no reader need know where its bytes lie."""

from __future__ import annotations

import errno
import glob
import io
import os
import posixpath
import stat
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PosixPath, PurePosixPath
from typing import Any, Self, TypeVar

from xxhash import xxh3_64_intdigest

from batchmill.errors import InputError
from batchmill.storage import remote_reads
from batchmill.storage.files import digest_json
from batchmill.storage.remote import Remote, is_url
from batchmill.storage.remote_reads import REQUEST_BYTES, Version
from batchmill.storage.remote_view import Peeks, current_view
from batchmill.storage.scratch import own_scratch

Sort = TypeVar("Sort", bound="RemotePath")


class RemotePath(PosixPath):
    """Its first part is the scheme, such as `s3:`. Its text has no password or query; the build's view keeps those."""

    _pinned: Version | None = None  # a worker has no view, so a pickle brings the version and the secrets along

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    def __reduce__(self) -> tuple[Any, ...]:
        view = current_view()
        status = view.known(self._url)
        version = self._pinned or (Version(view.remote(self._url), status) if status else None)
        return type(self), self.parts, {"_pinned": version}

    def __truediv__(self, name: Any) -> Any:
        return Path(name) if os.fspath(name).startswith("/") else super().__truediv__(name)

    def as_a(self, sort: type[Sort]) -> Sort:
        path = sort(*self.parts)
        path._pinned = self._pinned
        return path

    @property
    def is_web(self) -> bool:
        return Remote(str(self)).is_web

    def is_absolute(self) -> bool:
        return True

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        if ".." not in self.parts:
            return self
        return type(self)(*self.parts[:2], posixpath.normpath("/".join(["/.", *self.parts[2:]])).lstrip("/"))

    def relative_to(self, *other: Any, **_: Any) -> Any:
        """A plain path, since it has no scheme."""
        return Path(*self.parts).relative_to(Path(*other))

    def version(self) -> Version:
        if self._pinned:
            return self._pinned
        view = current_view()
        if not (status := view.status(self._url)):
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self))
        return Version(view.remote(self._url), status)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        """A hash of the version stands for the time of the last change."""
        try:
            version = self.version()
            size, tag, mode = version.status.size, version.tag, stat.S_IFREG
        except FileNotFoundError:
            if self.is_web or not current_view().children(self._url):
                raise
            size, tag, mode = 0, "", stat.S_IFDIR
        times = {"st_mtime_ns": xxh3_64_intdigest(tag.encode()) >> 1, "st_ctime_ns": 0}
        return os.stat_result((mode, 0, 0, 1, 0, 0, size, 0, 0, 0), times)

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return bool(self._pinned or (len(self.parts) > 2 and current_view().status(self._url)))

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        view = current_view()
        if self.is_web:
            return False
        return view.has_children(self._url) or (not self.is_file() and bool(view.children(self._url)))

    def list_below(self) -> None:
        """Learn of all objects below this folder at once, in place of a request for each."""
        if not self.is_web:
            current_view().children(self._url)

    def iterdir(self) -> Generator[Self, None, None]:
        if self.is_web:
            raise InputError(f"{self} is on a web server, which cannot list a folder. Name each file, or use a bucket.")
        names = current_view().children(self._url)
        if not names.isdisjoint(["", ".", ".."]):
            raise InputError(f"{self} holds an object with `//`, `/./` or `/../` in its name. Rename it.")
        yield from (self / name for name in sorted(names))

    def glob(self, pattern: Any, **_: Any) -> Generator[Self, None, None]:
        yield from (self / name for name in self.matches(str(pattern)))

    def matches(self, pattern: str) -> list[str]:
        """Names from here, by the rules of `glob.glob`: `**` spans folders, and no wildcard matches a leading dot."""
        names = dict.fromkeys(str(path.relative_to(self)) for path in self._matching(PurePosixPath(pattern).parts))
        return [name for name in names if name != "."]

    def open(self, mode: str = "r", *_: Any, **__: Any) -> Any:
        if mode != "rb":
            raise io.UnsupportedOperation(f"{self} can only be read, as bytes")
        version = self.version()
        return io.BufferedReader(_Reader(version, current_view().peeks(version)))

    @property
    def _url(self) -> str:
        return str(self.resolve())

    def _matching(self, steps: Sequence[str]) -> Iterator[Self]:
        if not steps:
            yield self
            return
        step, *rest = steps
        if step == "**":
            yield from self._matching(rest)
        for child in self.iterdir():
            if child.name.startswith(".") and not step.startswith("."):
                continue
            if step == "**" and child.is_dir():
                yield from child._matching(steps)
            elif fnmatchcase(child.name, step) and (not rest or child.is_dir()):
                yield from child._matching(rest)


class _Reader(io.RawIOBase):
    """The longer it is read in order, the further it fetches ahead."""

    def __init__(self, version: Version, peeks: Peeks | None) -> None:
        self._version = version
        self._peeks = peeks
        self._position = 0
        self._in_order = 0  # bytes since the last jump

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._version.status.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        if position != self._position:
            self._position, self._in_order = position, 0
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read(self._version.status.size)

    def close(self) -> None:
        super().close()
        if self._peeks:
            self._peeks.save()

    def _read(self, most: int) -> bytes:
        size = min(most, self._version.status.size - self._position)
        if size <= 0:
            return b""
        data = self._peeks.get(self._position, size) if self._peeks else None
        if data is None:
            data = remote_reads.read(self._version, self._position, size, ahead=min(self._in_order, REQUEST_BYTES))
            if self._peeks:
                self._peeks.put(self._position, size, data)
        self._position += size
        self._in_order += size
        return data


def path_of(place: str) -> Path:
    """The path whose text this is."""
    return RemotePath(place) if is_url(place) else Path(place)


def as_written(path: Path) -> str:
    """With any secrets, so it is only for naming the path again."""
    return current_view().remote(str(path)).with_secrets() if isinstance(path, RemotePath) else str(path)


def normalized(path: Path) -> str:
    """Its text, without `..`."""
    return str(path.resolve()) if isinstance(path, RemotePath) else os.path.normpath(path)


def named_url(url: str) -> RemotePath:
    """From a URL as a user wrote it, perhaps with secrets."""
    remote = Remote.of(url)
    path = RemotePath(remote.url).resolve()
    if len(path.parts) < 2:
        raise InputError(f"{remote} names no bucket or host.")
    current_view().name(Remote(str(path), remote.user, remote.query))
    return path


def matching_names(pattern: str, start: Path) -> Iterator[str]:
    """As `glob.iglob` gives them, from `start`."""
    if isinstance(start, RemotePath):
        return iter(start.matches(pattern))
    return glob.iglob(pattern, root_dir=start, recursive=True)  # noqa: PTH207 (takes absolute patterns too)


@contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """The file itself, or else a temporary copy."""
    if not isinstance(path, RemotePath):
        yield path
        return
    with tempfile.NamedTemporaryFile(dir=own_scratch().folder()) as copy:
        remote_reads.write_copy(path.version(), Path(copy.name))
        yield Path(copy.name)


def kept_on_disk(path: Path) -> Path:
    """The file itself, or else a copy that this process fetches only once."""
    return remote_reads.kept_copy(path.version()) if isinstance(path, RemotePath) else path


def copied_folder(paths: Sequence[Path]) -> Path:
    """A local folder with these objects under their names, which lasts as long as this process."""
    copies = {path.name: kept_on_disk(path) for path in paths}
    folder = next(iter(copies.values())).with_name(digest_json({name: copy.name for name, copy in copies.items()}))
    folder.mkdir(exist_ok=True)
    for name, copy in copies.items():
        with suppress(FileExistsError):
            (folder / name).symlink_to(copy)
    return folder
