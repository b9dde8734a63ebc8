"""Many small files, known by their digests. One note for each folder remembers them, and not one for each file."""

import math
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from batchmill.errors import counted, log
from batchmill.sources.inputs import SCAN_VERSION, SETTLE_SECONDS, InputFile, Inputs
from batchmill.sources.scanners import Scanners, look_at_each
from batchmill.storage.files import digest_file, digest_json, read_note, write_note
from batchmill.storage.remote_path import RemotePath, on_disk, path_of
from batchmill.storage.retries import is_transient

ANNOUNCED_FILES = 20_000  # checking more takes long enough to look like a hang
WAVE_FILES = 50_000  # folders are scanned together up to about so many files, since their notes are held in memory
BATCH_FILES, BATCH_BYTES = 256, 64 << 20  # the most that one thread or worker is given at a time
BATCH_OBJECTS = 32  # fewer, since each waits for its request

_Place = str | Path  # text for a local file, since that is quicker


@dataclass(frozen=True)
class Describer:
    """What to learn of each file besides its digest, such as an image's size."""

    name: str  # the notes are filed under it, so under another name every file is read again
    describe: Callable[[Path], Sequence[Any]]  # it may be sent to a worker


def _nothing(_: Path) -> Sequence[Any]:
    return []


DIGESTS_ONLY = Describer("_nothing", _nothing)  # stored notes go by this name


class Scanned(NamedTuple):
    digest: str
    size: int
    description: Sequence[Any]


def scan_files(
    inputs: Inputs, root: Path, names: Sequence[str], describer: Describer, choice: str = ""
) -> list[Scanned | str]:
    """For each name under `root`, what is known of that file, or why it cannot be read.

    A build that takes several sets of files from one folder names each in `choice`, so that the lineage covers all.
    """
    if len(names) > ANNOUNCED_FILES:
        log.warning("checking %s in %s; new and changed ones are read", counted(len(names), "file"), root)
    if isinstance(root, RemotePath):
        root.list_below()
    outcomes: list[Scanned | str] = [""] * len(names)
    for wave in _waves(_by_folder(names)):
        folders = {}
        for prefix, indices in wave.items():
            file_names = [names[index][len(prefix) :] for index in indices]
            folders[prefix] = _FolderScan(inputs.memory, root / prefix, file_names, describer)
        _scan(list(folders.values()), describer, inputs.scanners)
        for prefix, folder in folders.items():
            for index, seen in zip(wave[prefix], folder.outcomes(), strict=True):
                outcomes[index] = seen if isinstance(seen, str) else seen.scanned
            inputs.edited_in.setdefault(root, []).extend(prefix + name for name in folder.edited)
    inputs.record_folder(_as_one_input(root, names, outcomes), choice)
    return outcomes


def small_files(inputs: Inputs, paths: Sequence[Path], below_bytes: int) -> list[InputFile | None]:
    """None for each that is not that small, or cannot be read. Unlike in `scan_files`, each is an input of its own."""
    if len({path.parts[:2] if isinstance(path, RemotePath) else () for path in paths}) > 1:  # no folder holds them all
        return [None] * len(paths)
    top, names = common_folder(paths)
    with inputs.lock_on(top):  # another split may have its files there, and so share the note
        folder = _FolderScan(inputs.memory, top, names, DIGESTS_ONLY, below_bytes)
        _scan([folder], DIGESTS_ONLY, inputs.scanners)
    files: list[InputFile | None] = []
    for path, seen in zip(paths, folder.outcomes(), strict=True):
        if isinstance(seen, str):
            files.append(None)
            continue
        file = InputFile(path, seen.scanned.digest, seen.stamp.size, [seen.stamp.modified, seen.stamp.changed])
        inputs.record_file(file)
        files.append(file)
    return files


class Below(NamedTuple):
    folder: Path
    names: list[str]  # from there on


def common_folder(paths: Sequence[Path]) -> Below:
    """The deepest that holds all these files, whose paths are absolute."""
    spelled = list(map(str, paths))
    prefix = os.path.commonprefix(spelled)  # noqa: RUF071 (it is cut at a slash; `commonpath` is far slower)
    length = prefix.rfind("/") + 1
    return Below(path_of(prefix[:length]), [path[length:] for path in spelled])


def _waves(indices_by_folder: Mapping[str, list[int]]) -> Iterator[dict[str, list[int]]]:
    wave: dict[str, list[int]] = {}
    files = 0
    for prefix, indices in indices_by_folder.items():
        wave[prefix] = indices
        files += len(indices)
        if files >= WAVE_FILES:
            yield wave
            wave, files = {}, 0
    yield wave


def _by_folder(names: Sequence[str]) -> dict[str, list[int]]:
    """The indices of the names, by all that stands up to their last slash."""
    indices: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        indices[name[: name.rfind("/") + 1]].append(index)
    return indices


def _as_one_input(root: Path, names: Sequence[str], outcomes: Sequence[Scanned | str]) -> InputFile:
    readable = [(name, file) for name, file in zip(names, outcomes, strict=True) if isinstance(file, Scanned)]
    digest = digest_json([(name, file.digest) for name, file in readable])
    return InputFile(root, digest, sum(file.size for _, file in readable))


class _Stamp(NamedTuple):
    """While it stays the same, a file is not read again."""

    inode: int
    size: int
    modified: int  # in nanoseconds
    changed: int


class _Seen(NamedTuple):
    stamp: _Stamp  # from before the file was read
    scanned: Scanned


class _FolderScan:
    """Some files of one folder, with its note. For each name, that lists a stamp and then the fields of `Scanned`."""

    def __init__(
        self, memory: Path, folder: Path, names: Sequence[str], describer: Describer, below_bytes: float = math.inf
    ) -> None:
        self.folder = folder
        self.names = names
        self.edited: list[str] = []  # the names whose content is not as it was remembered
        self._below_bytes = below_bytes
        self._path_in_hex = os.fsencode(folder).hex()
        self._note = memory / f"{digest_json([SCAN_VERSION, describer.name, self._path_in_hex])}.json"
        self._known: dict[str, list[Any]] = (read_note(self._note) or {}).get("files", {})
        self._learnt: dict[str, list[Any]] = {}
        self._outcomes: dict[str, _Seen | str] = {}
        self._started = time.time()

    def paths(self) -> Sequence[_Place]:
        if isinstance(self.folder, RemotePath):
            return [self.folder / name for name in self.names]
        folder = str(self.folder)
        return [f"{folder}/{name}" for name in self.names]

    def recall(self, name: str, stamp: _Stamp | str) -> bool:
        """Whether the file need not be read."""
        if isinstance(stamp, str):
            self._outcomes[name] = stamp
        elif stamp.size >= self._below_bytes:
            self._outcomes[name] = "is too large"
        elif (entry := self._known.get(name)) and entry[0] == list(stamp):
            self._outcomes[name] = _Seen(stamp, Scanned(*entry[1:]))
        return name in self._outcomes

    def learn(self, name: str, seen: _Seen | str) -> None:
        self._outcomes[name] = seen
        if isinstance(seen, str):
            return
        if self._started - seen.stamp.changed / 1e9 > SETTLE_SECONDS:
            self._learnt[name] = [list(seen.stamp), *seen.scanned]
        if name in self._known and self._known[name][1] != seen.scanned.digest:
            self.edited.append(name)

    def save(self) -> None:
        if self._learnt:
            write_note(self._note, {"folder": self._path_in_hex, "files": self._known | self._learnt})

    def outcomes(self) -> list[_Seen | str]:
        return [self._outcomes[name] for name in self.names]


class _Unread(NamedTuple):
    folder: _FolderScan
    name: str
    path: _Place
    stamp: _Stamp


def _scan(folders: Sequence[_FolderScan], describer: Describer, scanners: Scanners) -> None:
    """Only the files that no note remembers go to the scanners."""
    files = [(folder, name) for folder in folders for name in folder.names]
    paths = [path for folder in folders for path in folder.paths()]
    unread = []
    for (folder, name), path, stamp in zip(files, paths, look_at_each(_stamp, paths), strict=True):
        if not folder.recall(name, stamp) and isinstance(stamp, _Stamp):
            unread.append(_Unread(folder, name, path, stamp))

    scans = [partial(_read_files, batch, describer) for batch in _batches(unread)]
    by_batch = scanners.run(scans) if len(scans) > 1 else [scan() for scan in scans]
    for file, seen in zip(unread, chain.from_iterable(by_batch), strict=True):
        file.folder.learn(file.name, _confirmed(seen, file.stamp) or _read_file(file.path, describer))
    for folder in folders:
        folder.save()


def _confirmed(seen: _Seen | str, stamp: _Stamp) -> _Seen | None:
    """A worker may lack the file, or see another under its path. Only the inode may differ on its mount."""
    if isinstance(seen, str) or seen.stamp._replace(inode=stamp.inode) != stamp:
        return None
    return _Seen(stamp, seen.scanned)


def _batches(unread: Sequence[_Unread]) -> Iterator[list[_Place]]:
    paths: list[_Place] = []
    size = 0
    for file in unread:
        paths.append(file.path)
        size += file.stamp.size
        most_files = BATCH_FILES if isinstance(file.path, str) else BATCH_OBJECTS
        if len(paths) >= most_files or size >= BATCH_BYTES:
            yield paths
            paths, size = [], 0
    if paths:
        yield paths


def _read_files(paths: Sequence[_Place], describer: Describer) -> list[_Seen | str]:
    return [_read_file(path, describer) for path in paths]


def _read_file(name: _Place, describer: Describer) -> _Seen | str:
    stamp = _stamp(name)
    if isinstance(stamp, str):
        return stamp
    try:
        if isinstance(name, str):
            return _described(Path(name), stamp, describer)
        with on_disk(name) as path:
            return _described(path, stamp, describer)
    except OSError as error:
        return _fault(error)


def _described(path: Path, stamp: _Stamp, describer: Describer) -> _Seen:
    return _Seen(stamp, Scanned(digest_file(path), stamp.size, describer.describe(path)))


def _stamp(path: _Place) -> _Stamp | str:
    """Or why the file cannot be read."""
    try:
        status = os.stat(path) if isinstance(path, str) else path.stat()  # noqa: PTH116 (thrice as quick as a Path's)
    except (OSError, ValueError) as error:
        return _fault(error)
    if not stat.S_ISREG(status.st_mode):
        return "is not a file"
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _fault(error: OSError | ValueError) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError | ValueError):
        return "is missing"
    if is_transient(error):
        raise error
    return f"cannot be read ({error.strerror})"
