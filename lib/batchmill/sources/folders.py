"""Many small files, known by their digests. One note for each folder remembers them, and not one for each file."""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from batchmill.errors import InputError, counted, log
from batchmill.sources.inputs import SCAN_VERSION, SETTLE_SECONDS, InputFile, Inputs
from batchmill.storage.files import digest_file, digest_json, read_note, write_note
from batchmill.storage.retries import is_transient

READERS = 8  # threads; on a network share, waiting is most of the time
ANNOUNCED_FILES = 20_000  # checking more takes long enough to look like a hang
QUEUED_FILES = 256  # few are queued at once, since an exit waits for them
# Folders that tools leave behind. Several hold thumbnails or deleted photos.
# They are matched by their whole name, since a class too may start with a mark such as `@` or `#`.
_LEFTOVER = re.compile(
    "|".join(
        [
            r"__MACOSX( \(?[0-9]+\)?)?|@?PaxHeaders?(\.\w+)?",  # zip and tar
            r"@eaDir|@tmp|@sharebin|@SynoResource|#recycle|#snapshot",  # Synology
            r"@Recycle|@Recently-Snapshot|@Transcode|@__\w+",  # QNAP
            r"~snapshot|Network Trash Folder|Temporary Items|TheVolumeSettingsFolder",  # other file servers
            r"\$RECYCLE\.BIN|(?-i:RECYCLER)|System Volume Information|FOUND\.[0-9]{3}|lost\+found",  # file systems
            r"__pycache__|_?ipynb_checkpoints|_gsdata_|_vti_cnf",  # notebooks and copying tools
        ]
    ),
    re.IGNORECASE,
)
_LEFTOVER_FILES = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Describer:
    """What to learn of each file besides its digest, such as an image's size."""

    name: str  # the notes are filed under it, so under another name every file is read again
    describe: Callable[[Path], Sequence[Any]]


DIGESTS_ONLY = Describer("_nothing", lambda _: [])  # stored notes go by this name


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
    outcomes: list[Scanned | str] = [""] * len(names)
    with ThreadPoolExecutor(READERS) as pool:
        for prefix, indices in _by_folder(names).items():
            folder = _FolderScan(inputs.memory, root / prefix, describer)
            file_names = [names[index][len(prefix) :] for index in indices]
            for index, outcome in zip(indices, folder.scan(file_names, pool), strict=True):
                outcomes[index] = outcome
            inputs.edited_in.setdefault(root, []).extend(prefix + name for name in folder.edited)
    inputs.record_folder(_as_one_input(root, names, outcomes), choice)
    return outcomes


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


class _FolderScan:
    """The files of one folder, with its note. For each name, the note lists a stamp and then the fields of `Scanned`.

    A stamp is a file's inode, size and times. While it stays the same, the file is not read again.
    """

    def __init__(self, memory: Path, folder: Path, describer: Describer) -> None:
        self.edited: list[str] = []  # the names whose content is not as it was remembered
        self._folder = folder
        self._describer = describer
        self._path_in_hex = os.fsencode(folder).hex()
        self._note = memory / f"{digest_json([SCAN_VERSION, describer.name, self._path_in_hex])}.json"
        self._known: dict[str, list[Any]] = (read_note(self._note) or {}).get("files", {})
        self._learnt: dict[str, list[Any]] = {}
        self._started = time.time()

    def scan(self, names: Sequence[str], pool: ThreadPoolExecutor) -> list[Scanned | str]:
        """Remembered files are checked in this thread, and only the others go to the pool."""
        outcomes = {name: self._scan_file(name, may_read=False) for name in names}
        unread = [name for name, outcome in outcomes.items() if outcome is None]
        for start in range(0, len(unread), QUEUED_FILES):
            queued = unread[start : start + QUEUED_FILES]
            outcomes.update(zip(queued, pool.map(self._scan_file, queued), strict=True))
        if self._learnt:
            write_note(self._note, {"folder": self._path_in_hex, "files": self._known | self._learnt})
        self.edited = [name for name in unread if name in self._known and self._differs(name, outcomes[name])]
        return [outcomes[name] or "" for name in names]

    def _scan_file(self, name: str, may_read: bool = True) -> Scanned | str | None:
        """None if the file would have to be read, and may not be."""
        try:
            status = os.stat(f"{self._folder}/{name}")  # noqa: PTH116 (takes a third of the time of a Path's)
            if not stat.S_ISREG(status.st_mode):
                return "is not a file"
            stamp = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if (entry := self._known.get(name)) and entry[0] == stamp:
                return Scanned(*entry[1:])
            if not may_read:
                return None
            path = self._folder / name
            scanned = Scanned(digest_file(path), status.st_size, self._describer.describe(path))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return "is missing"
        except OSError as error:
            if is_transient(error):
                raise
            return f"cannot be read ({error.strerror})"
        if self._started - status.st_ctime > SETTLE_SECONDS:
            self._learnt[name] = [stamp, *scanned]
        return scanned

    def _differs(self, name: str, outcome: Scanned | str | None) -> bool:
        _, remembered_digest, *_ = self._known[name]
        return isinstance(outcome, Scanned) and outcome.digest != remembered_digest


class Entries(NamedTuple):
    """The names in a folder, each list sorted by code point."""

    folders: list[str]
    files: list[str]  # all that is no folder


def entries(folder: Path) -> Entries:
    """A link counts as what it leads to."""
    with os.scandir(folder) as scanned:
        listing = sorted((entry.name, entry.is_dir()) for entry in scanned)
    for name, _ in listing:
        if not name.isascii() and any("\ud800" <= letter <= "\udfff" for letter in name):
            raise InputError(f"{folder} holds {name!a}, whose name is not UTF-8. Rename it.")
    folders = [name for name, is_folder in listing if is_folder]
    files = [name for name, is_folder in listing if not is_folder]
    return Entries(folders, files)


def is_leftover(name: str) -> bool:
    """Whether a tool left this file or folder among the data."""
    return bool(_LEFTOVER.fullmatch(name)) or name.lower() in _LEFTOVER_FILES
