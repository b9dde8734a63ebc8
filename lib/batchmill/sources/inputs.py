"""Input files, known by their digests.

A scan reads a file once to learn its digest and size, and perhaps more, such as where to cut it. The result is kept as
a note in the store, so a later build need not read a file that is unchanged.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from operator import attrgetter
from pathlib import Path
from typing import IO

from rich import filesize

from batchmill.errors import log
from batchmill.sources.file_checks import refuse_lfs_pointer
from batchmill.sources.scanners import Scan, Scanners, look_at_each
from batchmill.sources.span_scan import scan_spans
from batchmill.storage.files import digest_bytes, digest_file, digest_json, read_note, write_note
from batchmill.storage.remote import Remote
from batchmill.storage.remote_path import on_disk
from batchmill.storage.remote_reads import changed
from batchmill.storage.remote_view import current_view, reading_in_bulk, viewing

SCAN_VERSION = 1  # part of every note's name, so raising it has every file read again
WHOLE = "whole"  # the scan that learns only the digest and the size
# A file written this recently could change again within one tick of the file system's clock, unseen.
SETTLE_SECONDS = 2
SENT_BYTES = 8 << 20  # a smaller file is scanned sooner than a worker could be asked
ANNOUNCED_BYTES = 10**10  # reading more takes long enough to look like a hang


@dataclass(frozen=True)
class InputFile:
    """A whole file. Only its digest enters a key."""

    path: Path
    digest: str
    size: int
    times: Sequence[int] = ()  # its mtime and ctime in nanoseconds, when the digest was taken

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """Read the file, and fail afterwards if it is no longer the one that was keyed."""
        with on_disk(self.path) as path:
            with path.open("rb") as file:
                yield file
            if digest_file(path) != self.digest:
                raise changed(self.path)

    def read(self) -> bytes:
        return _read_range(self.path, 0, self.size, self.digest)

    def check_untouched(self) -> None:
        """For a shard that reads a slice, and cannot afford to hash the whole file again."""
        if not _is_untouched(self.path, self.size, self.times):
            raise changed(self.path)


@dataclass(frozen=True)
class Span:
    """Whole lines of a file. Only their digest enters a key, so a shard counts lines from the span's start."""

    path: Path
    digest: str
    start: int
    size: int
    lines_before: int

    def read(self) -> bytes:
        return _read_range(self.path, self.start, self.size, self.digest)


class Inputs:
    """One build's view of its files. Each is scanned once, and not at all if a note remembers it."""

    def __init__(self, memory: Path) -> None:
        self.memory = memory  # the folder of the notes
        if not isinstance(self, KnownInputs):
            current_view().memory = memory
        self.edited_in: dict[Path, list[str]] = {}  # by folder: files whose content is not as it was remembered
        self.scripts: set[Path] = set()  # a transform's files, of which workers read copies
        self.hub_commits: dict[str, str] = {}  # by the name that a recipe gives a Hub repository
        self.share: Callable[[Path], Path | Remote] = Path  # where workers find a file that lies in `memory`
        self.scanners = Scanners()  # a runner may put its own here
        self.before_unremembered_read: Callable[[], None] = lambda: None  # of a large file, too fresh for a note
        self._scans: dict[tuple[Path, str], Scan] = {}  # by file and sort of scan
        self._locks: dict[Path, threading.Lock] = {}
        self._scanning_here = threading.RLock()  # some scans hold a whole file in memory

    def file(self, path: Path) -> InputFile:
        scan = self.scan_anywhere(path, WHOLE, partial(_scan_whole, path))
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
        settings = (target_bytes, skip_lines, csv_delimiter, only_lf)  # their repr is part of the note's name
        scan = self.scan_anywhere(path, repr(settings), partial(scan_spans, path, *settings))
        return [Span(path, *fields) for fields in scan["spans"]]

    def record_file(self, file: InputFile) -> None:
        """Enter a file whose digest was learnt elsewhere, so that it counts as scanned."""
        self._scans[file.path, WHOLE] = {"digest": file.digest, "size": file.size, "times": file.times}

    def record_folder(self, folder: InputFile, choice: str) -> None:
        """Let many files stand as one input in the lineage. `choice` tells apart several choices from one folder."""
        self._scans[folder.path, f"folder {choice}"] = {"digest": folder.digest, "size": folder.size}

    def used_paths(self) -> set[Path]:
        return {path for path, _ in self._scans.copy()}

    def used(self) -> list[InputFile]:
        """Every file and folder that was scanned so far, sorted by path."""
        scans = self._scans.copy()  # other stages may be adding to it
        sizes: dict[Path, dict[str, int]] = {}  # by path and digest
        for (path, _), scan in scans.items():
            sizes.setdefault(path, {})[scan["digest"]] = scan["size"]
        return [_as_one(path, sizes[path]) for path in sorted(sizes, key=attrgetter("parts"))]

    def check_unchanged(self) -> None:
        """Refuse a file that changed after its last shard had read it. One that was only touched passes."""
        with viewing(current_view().anew()):
            self._check_unchanged(Inputs(self.memory))

    def _check_unchanged(self, fresh_view: "Inputs") -> None:
        def check(path_and_scan: tuple[Path, Scan]) -> None:
            path, scan = path_and_scan
            if not _is_untouched(path, scan["size"], scan["times"]) and fresh_view.file(path).digest != scan["digest"]:
                raise changed(path)

        look_at_each(check, [(path, scan) for (path, _), scan in self._scans.items() if "times" in scan])  # no folders

    def scan(self, path: Path, how: str, read: Callable[[], Scan], is_sound: Callable[[Scan], bool] = bool) -> Scan:
        """What `read` learns of the file, and its `times`. `how` names this sort of scan, with its settings.

        `read` is not called if a note remembers its result, and `is_sound` accepts that.
        """

        def read_here(_: _Stamp) -> Scan:
            with self._scanning_here:
                return read()

        return self._scan_once(path, how, read_here, is_sound)

    def scan_anywhere(self, path: Path, how: str, read: Callable[[], Scan]) -> Scan:
        """Like `scan`, for a `read` that can be pickled and only reads the file. Several such run at once."""

        def read_anywhere(stamp: _Stamp) -> Scan:
            if stamp.size < SENT_BYTES:
                return read()
            (scan,) = self.scanners.run([partial(_read_if_untouched, path, stamp, read)])
            return scan

        return self._scan_once(path, how, read_anywhere, bool)

    def lock_on(self, path: Path) -> threading.Lock:
        """Stages list their shards in several threads, and only one of them should scan a file or a folder."""
        return self._locks.setdefault(path, threading.Lock())

    def _scan_once(
        self, path: Path, how: str, read: Callable[["_Stamp"], Scan], is_sound: Callable[[Scan], bool]
    ) -> Scan:
        with self.lock_on(path):
            if (path, how) not in self._scans:
                self._scans[path, how] = self._recall_or_read(path, how, read, is_sound)
            return self._scans[path, how]

    def _recall_or_read(
        self, path: Path, how: str, read: Callable[["_Stamp"], Scan], is_sound: Callable[[Scan], bool]
    ) -> Scan:
        started = time.time()
        stamp = _stamp(path)
        remembered = read_note(self._note_path(how, stamp))
        if remembered and is_sound(remembered):
            return remembered | {"times": stamp.times}

        refuse_lfs_pointer(path)
        is_settled = started - path.stat().st_ctime > SETTLE_SECONDS
        if stamp.size >= SENT_BYTES and not is_settled:
            self.before_unremembered_read()
        if stamp.size > ANNOUNCED_BYTES:
            log.warning("reading all %s of %s, as it is new or has changed", filesize.decimal(stamp.size), path)
        with reading_in_bulk():
            scan = read(stamp)
        if _stamp(path) != stamp:
            raise changed(path)
        if is_settled:
            # Every scan learns the digest, so `file` need not read the file again.
            write_note(self._note_path(WHOLE, stamp), {"digest": scan["digest"], "size": scan["size"]})
            write_note(self._note_path(how, stamp), scan)
        return scan | {"times": stamp.times}

    def _note_path(self, how: str, stamp: "_Stamp") -> Path:
        return self.memory / f"{digest_json([SCAN_VERSION, how, stamp])}.json"


class KnownInputs(Inputs):
    """A shard's view of one file, which its key has by digest. It reads and writes no notes."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(Path())
        self.record_file(file)

    def _recall_or_read(
        self, path: Path, how: str, read: Callable[["_Stamp"], Scan], is_sound: Callable[[Scan], bool]
    ) -> Scan:
        return read(_stamp(path))


@dataclass(frozen=True)
class _Stamp:
    """What tells that a file is unchanged, without reading it. Its fields and their names are part of a note's name.

    The device's number is left out, since it differs between mounts and nodes. Instead the path tells apart files of
    two disks, which can agree in all else.
    """

    place: str  # the resolved path, in hex
    inode: int
    size: int
    times: list[int]


def _stamp(path: Path) -> _Stamp:
    status = path.stat()
    place = os.fsencode(path.resolve()).hex()
    return _Stamp(place, status.st_ino, status.st_size, [status.st_mtime_ns, status.st_ctime_ns])


def _is_untouched(path: Path, size: int, times: Sequence[int]) -> bool:
    """It holds on any mount and node, unlike a whole stamp."""
    try:
        status = path.stat()
    except FileNotFoundError:
        raise changed(path) from None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] == [size, *times]


def _read_if_untouched(path: Path, stamp: _Stamp, read: Callable[[], Scan]) -> Scan:
    """A worker may see another file under this path, whose digest must not be remembered for this one."""
    if not _is_untouched(path, stamp.size, stamp.times):
        raise changed(path)
    return read()


def _scan_whole(path: Path) -> Scan:
    return {"digest": digest_file(path), "size": path.stat().st_size}


def _as_one(path: Path, sizes: Mapping[str, int]) -> InputFile:
    """`sizes` are by digest. Only a folder can have several."""
    digest = digest_json(sorted(sizes)) if len(sizes) > 1 else next(iter(sizes))
    return InputFile(path, digest, sum(sizes.values()))


def read_checked(path: Path, file: IO[bytes], start: int, size: int, digest: str) -> bytes:
    """A range of an open file, which must still have this digest."""
    file.seek(start)
    data = file.read(size)
    if digest_bytes(data) != digest:
        raise changed(path)
    return data


def _read_range(path: Path, start: int, size: int, digest: str) -> bytes:
    with path.open("rb") as file:
        return read_checked(path, file, start, size, digest)
