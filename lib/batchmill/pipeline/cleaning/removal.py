"""Finding the files that batchmill wrote, by their names, and removing them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from batchmill.errors import InputError
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import at_once

DIGEST = "[0-9a-f]{32}"
TEMPORARY = rf"\.{DIGEST}\.tmp"


def files_matching(folder: Path, pattern: str, *deeper: str) -> Iterator[Path]:
    """The plain files whose path from `folder` matches one pattern at each level. Links are never followed."""
    if not folder.is_dir():
        return
    for entry in sorted(folder.iterdir()):
        if not re.fullmatch(pattern, entry.name) or entry.is_symlink():
            continue
        if deeper:
            yield from files_matching(entry, *deeper)
        elif entry.is_file():
            yield entry


class Removal:
    """Removes files, or pretends to in a dry run, and counts them. Only a file's last hard link frees its space."""

    def __init__(self, dry_run: bool) -> None:
        self.files = 0
        self.freed = 0
        self.refused: list[str] = []
        self._dry_run = dry_run
        self._links_gone: Counter[tuple[int, int]] = Counter()  # in a dry run, by device and inode

    def remove(self, paths: Iterable[Path]) -> bool:
        """Gives whether all of them are gone."""
        refused_before = len(self.refused)
        for path in paths:
            try:
                self._remove(path, path.lstat())
            except FileNotFoundError:
                pass
            except OSError as error:
                self.refused.append(f"{path}: {error.strerror}")
        return len(self.refused) == refused_before

    def remove_objects(self, sizes: Mapping[Remote, int]) -> bool:
        """Like `remove`, in a bucket."""

        def refusal_of(remote: Remote) -> str | None:
            try:
                remote.remove()
            except InputError as error:
                return str(error)
            return None

        refusals = [None] * len(sizes) if self._dry_run else at_once(refusal_of, sizes)
        freed = [size for size, refusal in zip(sizes.values(), refusals, strict=True) if not refusal]
        self.files += len(freed)
        self.freed += sum(freed)
        self.refused += filter(None, refusals)
        return len(freed) == len(sizes)

    def remove_if_empty(self, folders: Iterable[Path]) -> None:
        if self._dry_run:
            return
        for folder in sorted(set(folders), reverse=True):  # each before its parent
            with suppress(OSError):
                folder.rmdir()

    def _remove(self, path: Path, status: os.stat_result) -> None:
        links_left = status.st_nlink - 1
        if self._dry_run:
            inode = (status.st_dev, status.st_ino)
            links_left -= self._links_gone[inode]
            self._links_gone[inode] += 1
        else:
            path.unlink()
        self.files += 1
        if not links_left:
            self.freed += status.st_size
