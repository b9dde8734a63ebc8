"""Finding the files that batchmill wrote, by their names, and removing them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

DIGEST = "[0-9a-f]{32}"
TEMPORARY = rf"\.{DIGEST}\.tmp"


def own(folder: Path, *patterns: str) -> Iterator[Path]:
    """The plain files whose path from `folder` matches a pattern at each step. Links are never followed."""
    if folder.is_dir():
        for entry in sorted(folder.iterdir()):
            if re.fullmatch(patterns[0], entry.name) and not entry.is_symlink():
                yield from own(entry, *patterns[1:]) if patterns[1:] else [entry] * entry.is_file()


class Removal:
    """Counts what goes. A file's space is freed only with its last hard link."""

    def __init__(self, dry_run: bool) -> None:
        self.files = 0
        self.freed = 0
        self.refused: list[str] = []
        self._dry_run = dry_run
        self._links_gone: Counter[tuple[int, int]] = Counter()

    def remove(self, paths: Iterable[Path]) -> bool:
        """Whether all of them went."""
        refused_before = len(self.refused)
        for path in paths:
            try:
                self._remove(path, path.lstat())
            except FileNotFoundError:
                pass
            except OSError as error:
                self.refused.append(f"{path}: {error.strerror}")
        return len(self.refused) == refused_before

    def remove_if_empty(self, folders: Iterable[Path]) -> None:
        for folder in sorted(set(folders), reverse=True) if not self._dry_run else ():
            with suppress(OSError):
                folder.rmdir()

    def _remove(self, path: Path, status: os.stat_result) -> None:
        links = status.st_nlink - 1
        if self._dry_run:
            links -= self._links_gone[status.st_dev, status.st_ino]
            self._links_gone[status.st_dev, status.st_ino] += 1
        else:
            path.unlink()
        self.files += 1
        self.freed += 0 if links else status.st_size
