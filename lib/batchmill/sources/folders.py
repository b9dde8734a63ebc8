"""Many small files, known by their digests. One note for each folder remembers them, and not one for each file."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from batchmill.errors import InputError, counted, log
from batchmill.sources.inputs import SCAN_VERSION, SETTLE_SECONDS, InputFile, Inputs
from batchmill.storage.files import digest_file, digest_json, read_note, write_note
from batchmill.storage.retries import is_transient

READERS = 8  # threads; on a network share, waiting is most of the time
ANNOUNCED_FILES = 20_000
QUEUED_FILES = 256  # an exit waits for those that are queued


@dataclass(frozen=True)
class Describer:
    """What to learn of each file besides its digest, such as an image's size."""

    name: str  # the notes are filed under it, so under another name every file is read again
    describe: Callable[[Path], Sequence[Any]]


class Scanned(NamedTuple):
    digest: str
    size: int
    description: Sequence[Any]


def scan_files(inputs: Inputs, root: Path, names: Sequence[str], describer: Describer) -> list[Scanned | str]:
    """For each name, what is known of that file, or why it cannot be read."""
    by_folder: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        by_folder[name[: name.rfind("/") + 1]].append(index)
    if len(names) > ANNOUNCED_FILES:
        log.warning("checking %s in %s; new and changed ones are read", counted(len(names), "file"), root)
    found: list[Scanned | str] = [""] * len(names)
    with ThreadPoolExecutor(READERS) as pool:
        for folder, indices in by_folder.items():
            own = [names[index][len(folder) :] for index in indices]
            scanned, edited = _scan_folder(inputs, root / folder, own, describer, pool)
            inputs.edited_in.setdefault(root, []).extend(folder + name for name in edited)
            for index, one in zip(indices, scanned, strict=True):
                found[index] = one
    read = [(name, one) for name, one in zip(names, found, strict=True) if isinstance(one, Scanned)]
    digest = digest_json([(name, one.digest) for name, one in read])
    inputs.record_folder(InputFile(root, digest, sum(one.size for _, one in read)))
    return found


def _scan_folder(
    inputs: Inputs, folder: Path, names: Sequence[str], describer: Describer, pool: ThreadPoolExecutor
) -> tuple[list[Scanned | str], list[str]]:
    """Also gives the names whose content is not as it was remembered."""
    place = os.fsencode(folder).hex()
    note = inputs.memory / f"{digest_json([SCAN_VERSION, describer.name, place])}.json"
    known, learnt, started = (read_note(note) or {}).get("files", {}), {}, time.time()

    def scan(name: str, may_read: bool) -> Scanned | str | None:
        try:
            if not stat.S_ISREG((status := os.stat(f"{folder}/{name}")).st_mode):  # noqa: PTH116 (a third of the time)
                return "is not a file"
            stamp = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if name in known and known[name][0] == stamp:
                return Scanned(*known[name][1:])
            if not may_read:
                return None
            scanned = Scanned(digest_file(folder / name), status.st_size, describer.describe(folder / name))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return "is missing"
        except OSError as error:
            if is_transient(error):
                raise
            return f"cannot be read ({error.strerror})"
        if started - status.st_ctime > SETTLE_SECONDS:
            learnt[name] = [stamp, *scanned]
        return scanned

    found = {name: scan(name, False) for name in names}
    new = [name for name, one in found.items() if one is None]
    for start in range(0, len(new), QUEUED_FILES):
        queued = new[start : start + QUEUED_FILES]
        found.update(zip(queued, pool.map(scan, queued, repeat(True)), strict=True))
    if learnt:
        write_note(note, {"folder": place, "files": known | learnt})
    edited = [n for n in new if n in known and isinstance(one := found[n], Scanned) and one.digest != known[n][1]]
    return [found[name] or "" for name in names], edited


def entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its folders and of all else, each sorted by code point. Links are followed."""
    with os.scandir(folder) as listing:
        found = sorted((entry.name, entry.is_dir()) for entry in listing)
    for name, _ in found:
        if not name.isascii() and any("\ud800" <= letter <= "\udfff" for letter in name):
            raise InputError(f"{folder} holds {name!a}, whose name is not UTF-8. Rename it.")
    return [name for name, is_folder in found if is_folder], [name for name, is_folder in found if not is_folder]
