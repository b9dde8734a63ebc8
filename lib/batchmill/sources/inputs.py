"""Input files, known by their digests."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import IO, Any

import xxhash
from rich import filesize

from batchmill.errors import InputError, log
from batchmill.sources.boundaries import Cutter
from batchmill.sources.csv_records import records
from batchmill.sources.lines import lf_lines, raw_lines
from batchmill.storage.files import digest_bytes, digest_file, digest_json, read_note, write_note

SCAN_VERSION = 1
WHOLE = "whole"
# A file written this recently could change again within one tick of the file system's clock, unseen.
SETTLE_SECONDS = 2
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
ANNOUNCED_BYTES = 10**10  # reading more takes long enough to look like a hang

Scan = dict[str, Any]


@dataclass(frozen=True)
class InputFile:
    """A whole file. Only its digest enters a key."""

    path: Path
    digest: str
    size: int
    times: Sequence[int] = ()  # of its last change, when the digest was taken

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """Read the file, and fail afterwards if it is no longer the one that was keyed."""
        with self.path.open("rb") as file:
            yield file
        if digest_file(self.path) != self.digest:
            raise _changed(self.path)

    def read(self) -> bytes:
        return _read(self.path, 0, self.size, self.digest)

    def check_untouched(self) -> None:
        """For a shard that reads a slice, and cannot afford to hash the whole file again."""
        if not _stamp(self.path).agrees_with(self.size, self.times):
            raise _changed(self.path)


@dataclass(frozen=True)
class Span:
    """Whole lines of a file. Only their digest enters a key, so a shard counts lines from the span's start."""

    path: Path
    digest: str
    start: int
    size: int
    lines_before: int

    def read(self) -> bytes:
        return _read(self.path, self.start, self.size, self.digest)


@dataclass(frozen=True)
class _Stamp:
    """What tells that a file is unchanged, without reading it.

    A device's number differs between mounts and nodes. So the path tells apart files of two disks, which can agree
    in all else.
    """

    place: str
    inode: int
    size: int
    times: list[int]

    def agrees_with(self, size: int, times: Sequence[int]) -> bool:
        return self.size == size and self.times == list(times)


def _read(path: Path, start: int, size: int, digest: str) -> bytes:
    with path.open("rb") as file:
        return read_checked(path, file, start, size, digest)


def read_checked(path: Path, file: IO[bytes], start: int, size: int, digest: str) -> bytes:
    file.seek(start)
    data = file.read(size)
    if digest_bytes(data) != digest:
        raise _changed(path)
    return data


def _changed(path: Path) -> InputError:
    return InputError(f"{path} changed during the build. Build again once it is written.")


class Inputs:
    """One build's view of its files. Each is scanned once, and not at all if its stamp is known."""

    def __init__(self, memory: Path) -> None:
        self.memory = memory
        self.edited_in: dict[Path, list[str]] = {}  # by folder: files whose content is not as it was remembered
        self.hub_commits: dict[str, str] = {}  # by the name that a recipe gives a Hub repository
        self._scans: dict[tuple[Path, str], Scan] = {}
        self._locks: dict[Path, threading.Lock] = {}

    def file(self, path: Path) -> InputFile:
        scan = self.scan(path, WHOLE, lambda: {"digest": digest_file(path), "size": path.stat().st_size})
        return InputFile(path, scan["digest"], scan["size"], scan["times"])

    def spans(
        self,
        path: Path,
        target_bytes: int,
        skip_lines: int = 0,
        csv_delimiter: str | None = None,
        only_lf: bool = False,
    ) -> list[Span]:
        """A line-based file, cut where its content says, and never inside a quoted cell of a CSV."""
        how = target_bytes, skip_lines, csv_delimiter, only_lf
        scan = self.scan(path, repr(how), lambda: _cut_lines(path, *how))
        return [Span(path, *span) for span in scan["spans"]]

    def record_folder(self, folder: InputFile) -> None:
        """Many files that stand as one input in the lineage."""
        self._scans[folder.path, "folder"] = {"digest": folder.digest, "size": folder.size}

    def used(self) -> list[InputFile]:
        scans = self._scans.copy()  # other stages may be adding to it
        files = {path: InputFile(path, scan["digest"], scan["size"]) for (path, _), scan in scans.items()}
        return [files[path] for path in sorted(files)]

    def check_unchanged(self) -> None:
        """A file may change after its last shard has read it. One that was only touched is hashed, and passes."""
        now = Inputs(self.memory)
        for (path, _), scan in self._scans.items():
            if "times" not in scan or (path.exists() and _stamp(path).agrees_with(scan["size"], scan["times"])):
                continue
            if not path.exists() or now.file(path).digest != scan["digest"]:
                raise _changed(path)

    def scan(self, path: Path, how: str, read: Callable[[], Scan], is_sound: Callable[[Scan], bool] = bool) -> Scan:
        """What `read` finds, which includes the file's `digest` and `size`. A remembered result must be sound."""
        with self._locks.setdefault(path, threading.Lock()):
            if (path, how) not in self._scans:
                self._scans[path, how] = self._recall_or_read(path, how, read, is_sound)
            return self._scans[path, how]

    def _recall_or_read(self, path: Path, how: str, read: Callable[[], Scan], is_sound: Callable[[Scan], bool]) -> Scan:
        started, stamp = time.time(), _stamp(path)
        note, whole = (self.memory / f"{digest_json([SCAN_VERSION, way, stamp])}.json" for way in (how, WHOLE))
        if (known := read_note(note)) and is_sound(known):
            return known | {"times": stamp.times}
        refuse_lfs_pointer(path)
        if (size := path.stat().st_size) > ANNOUNCED_BYTES:
            log.warning("reading all %s of %s, as it is new or has changed", filesize.decimal(size), path)
        found = read()
        if _stamp(path) != stamp:
            raise _changed(path)
        if started - path.stat().st_ctime > SETTLE_SECONDS:
            write_note(whole, {"digest": found["digest"], "size": found["size"]})
            write_note(note, found)
        return found | {"times": stamp.times}


def _stamp(path: Path) -> _Stamp:
    status, place = path.stat(), os.fsencode(path.resolve()).hex()
    return _Stamp(place, status.st_ino, status.st_size, [status.st_mtime_ns, status.st_ctime_ns])


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")


def _cut_lines(path: Path, target_bytes: int, skip_lines: int, csv_delimiter: str | None, only_lf: bool) -> Scan:
    cutter, whole = Cutter(target_bytes), xxhash.xxh3_128()
    spans: list[tuple[str, int, int, int]] = []
    held: list[bytes] = []
    start, lines_before, lines_held = 0, skip_lines, 0

    def close_span() -> None:
        nonlocal start, lines_before, lines_held
        data = b"".join(held)
        whole.update(data)
        spans.append((digest_bytes(data), start, len(data), lines_before))
        start, lines_before, lines_held = start + len(data), lines_before + lines_held, 0
        held.clear()

    with path.open("rb") as file:
        lines = (lf_lines if only_lf else raw_lines)(path, file.read)
        for line in islice(lines, skip_lines):
            whole.update(line)
            start += len(line)
        for record, line_count in records(lines, csv_delimiter):
            held.append(record)
            lines_held += line_count
            if cutter.ends_shard(record, len(record)):
                close_span()
    if held or not spans:
        close_span()
    return {"digest": whole.hexdigest(), "size": start, "spans": spans}
