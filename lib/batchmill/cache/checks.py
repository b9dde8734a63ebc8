"""Finding damaged files on a disk."""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from batchmill.cache.manifest import DAMAGED, Manifest, Stored
from batchmill.errors import CacheError, bullets
from batchmill.storage.files import fault_of
from batchmill.storage.remote import Remote

QUICK_CHECK_BYTES = 256 << 20  # how much is hashed, unless everything is asked for
FEW_FILES = 2048  # a version with more is neither hashed nor mapped as it is opened


def check(folder: Path, manifest: Manifest, everything: bool = False) -> set[str]:
    """Refuse this version if a file has the wrong size or is found damaged. Gives the paths of those that were hashed.

    A small version is hashed whole. A large one would lose the pages before it used them, so its parts are left to be
    hashed as they are read.
    """
    files = manifest.stored()
    suspects = marked_damaged(folder)
    hashed = {file.path for file in (files if everything else _hashed_at_once(manifest, files))}
    hashed.update(file.path for file in files if file.digest in suspects)
    prefix = f"{folder}/"  # a `Path` for each file would take longer than asking for its size
    doubtful = [file for file in files if file.path in hashed or not _has_size(prefix + file.path, file.size)]
    if damage := find_damage(((folder / file.path, file.size, file.digest) for file in doubtful), everything=True):
        raise damage_error(folder, {str(path.relative_to(folder)): fault for path, fault in damage.items()})
    return hashed


def damage_error(folder: Path | Remote, faults: Mapping[str, str]) -> CacheError:
    """`faults` are by the files' paths within the cache."""
    listed = bullets([f"{path} {fault}" for path, fault in faults.items()])
    return CacheError(f"{folder} is damaged:{listed}\nRun `batchmill verify {folder}`, then build it again.")


def _hashed_at_once(manifest: Manifest, files: list[Stored]) -> Iterable[Stored]:
    if _are_small(files):
        return files
    if manifest.frozen and _are_small(served := manifest.stored(frozen=False)):
        return served
    return manifest.files.values()


def _are_small(files: list[Stored]) -> bool:
    return len(files) <= FEW_FILES and sum(file.size for file in files) <= QUICK_CHECK_BYTES


def _has_size(path: str, size: int) -> bool:
    try:
        return os.stat(path).st_size == size  # noqa: PTH116
    except OSError:
        return False


def marked_damaged(folder: Path) -> set[str]:
    """The digests of the files that `batchmill verify` has marked."""
    return {mark.name for mark in (folder / DAMAGED).glob("[!.]*")}


def find_damage(
    files: Iterable[tuple[Path, int, str]], suspects: Collection[str] = (), everything: bool = False
) -> dict[Path, str]:
    """What is wrong with each bad file, given paths with their sizes and digests.

    Every size is checked. The smallest files are hashed until a budget is spent, and so is every file whose digest is
    among the `suspects`.
    """
    budget = math.inf if everything else QUICK_CHECK_BYTES
    damage = {}
    for path, size, digest in sorted(set(files), key=lambda file: (file[1], file[2])):
        budget -= size
        is_hashed = budget >= 0 or digest in suspects
        try:
            fault = fault_of(path, size, digest if is_hashed else None)
        except OSError as error:
            fault = f"cannot be read ({error.strerror})"
        if fault:
            damage[path] = fault
    return damage
