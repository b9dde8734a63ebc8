"""Finding damaged files, and leaving a mark for the next build."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from batchmill.cache.manifest import DAMAGED, VERSIONS, Manifest, find_manifest, read_manifest, version_files
from batchmill.errors import CacheError, bullets
from batchmill.storage.files import fault_of, write_atomically

QUICK_CHECK_BYTES = 256 << 20


def find_damage(
    files: Iterable[tuple[Path, int, str]], suspects: Collection[str] = (), everything: bool = False
) -> dict[Path, str]:
    """What is wrong with each bad file, given paths with their sizes and digests.

    Every size is checked. Files are hashed smallest first up to a budget, and suspect digests whatever it costs.
    """
    budget = math.inf if everything else QUICK_CHECK_BYTES
    damage = {}
    for path, size, digest in sorted(set(files), key=lambda file: (file[1], file[2])):
        budget -= size
        try:
            fault = fault_of(path, size, digest if budget >= 0 or digest in suspects else None)
        except OSError as error:
            fault = f"cannot be read ({error.strerror})"
        if fault:
            damage[path] = fault
    return damage


def marked_damaged(folder: Path) -> set[str]:
    return {mark.name for mark in (folder / DAMAGED).glob("[!.]*")}


def check(folder: Path, manifest: Manifest, everything: bool = False) -> None:
    files = ((folder / file.path, file.size, file.digest) for file in manifest.stored())
    if damage := find_damage(files, marked_damaged(folder), everything):
        listed = bullets([f"{path.relative_to(folder)} {fault}" for path, fault in damage.items()])
        raise CacheError(f"{folder} is damaged:{listed}\nRun `batchmill verify {folder}`, then build it again.")


def checked_manifest(folder: Path, digest: str | None, everything: bool = False) -> Manifest:
    """The manifest of a version whose files pass `check`."""
    manifest = find_manifest(folder, digest)
    check(folder, manifest, everything)
    return manifest


def verify(folder: Path) -> int:
    """The bytes checked, if all are sound."""
    size, faults = audit(folder)
    if faults:
        raise CacheError(f"{folder} is damaged:{bullets(faults)}")
    return size


def audit(folder: Path) -> tuple[int, list[str]]:
    """Hash every file of every version, and mark the damaged ones. Gives the bytes checked, and each fault's cure."""
    current = find_manifest(folder)
    faults, versions = [], {}
    for version in version_files(folder):
        try:
            versions[f"{VERSIONS}/{version.name}"] = set(read_manifest(version).stored())
        except CacheError as error:
            faults.append(str(error))
    in_use = set(current.stored())
    files = {folder / file.path: file for file in in_use.union(*versions.values())}
    damage = find_damage(((path, file.size, file.digest) for path, file in files.items()), everything=True)
    for path, fault in damage.items():
        file = files[path]
        if file in in_use:
            advice = "Build the cache again; only what is damaged is redone."
        else:
            users = ", ".join(name for name, stored in versions.items() if file in stored)
            advice = f"Only earlier versions use it; delete {users} to give them up."
        faults.append(f"{file.path} {fault}. {advice}")
        with suppress(OSError):  # a read-only cache can still be checked
            write_atomically(folder / DAMAGED / file.digest, b"")
    return sum(file.size for file in files.values()), faults
