"""Verifying a cache, wherever it lies. What is damaged gets a mark for the next build."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchmill.cache import manifest as layout
from batchmill.cache.checks import find_damage
from batchmill.cache.manifest import Manifest, Stored
from batchmill.errors import CacheError, InputError, bullets
from batchmill.pipeline.targets.bucket_cache import BucketCache, manifest_in
from batchmill.storage.files import write_atomically
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import Place, at_once, remote_fault


class Audit(NamedTuple):
    bytes_checked: int
    faults: list[str]  # each with advice on its cure


def verify(cache: Place) -> int:
    """Refuse a cache in which `audit` finds a fault. Gives the number of bytes checked."""
    bytes_checked, faults = audit(cache)
    if faults:
        raise CacheError(f"{cache} is damaged:{bullets(faults)}")
    return bytes_checked


def audit(cache: Place) -> Audit:
    """Hash every file of every version, and mark the damaged ones."""
    current, versions = _current_and_versions(cache)
    current_files = set(current.stored())
    faults = []
    files_of_version = {}
    for version in versions:
        try:
            manifest = manifest_in(version) if isinstance(version, Remote) else layout.read_manifest(version)
            files_of_version[f"{layout.VERSIONS}/{version.name}"] = set(manifest.stored())
        except CacheError as error:
            faults.append(str(error))

    files = {file.path: file for file in current_files.union(*files_of_version.values())}.values()
    damage = _damage_in_bucket(cache, files) if isinstance(cache, Remote) else _damage_on_disk(cache, files)
    for file, fault in damage.items():
        faults.append(f"{file.path} {fault}. {_cure_for(file, current_files, files_of_version)}")
        _mark(cache / layout.DAMAGED / file.digest)
    return Audit(sum(file.size for file in files), faults)


def _current_and_versions(cache: Place) -> tuple[Manifest, Sequence[Place]]:
    if isinstance(cache, Path):
        return layout.find_manifest(cache), layout.version_files(cache)
    listed = BucketCache(cache)
    if layout.CURRENT not in listed.objects:
        raise CacheError(f"{cache} is not a cache: it has no {layout.CURRENT}.")
    return manifest_in(cache / layout.CURRENT), listed.versions()


def _damage_on_disk(cache: Path, files: Collection[Stored]) -> dict[Stored, str]:
    by_path = {cache / file.path: file for file in files}
    damage = find_damage(((path, file.size, file.digest) for path, file in by_path.items()), everything=True)
    return {by_path[path]: fault for path, fault in damage.items()}


def _damage_in_bucket(cache: Remote, files: Collection[Stored]) -> dict[Stored, str]:
    """Every file is read, and none is kept."""
    in_order = sorted(files, key=lambda file: file.path)
    faults = at_once(lambda file: remote_fault(cache / file.path, file.size, file.digest), in_order)
    return {file: fault for file, fault in zip(in_order, faults, strict=True) if fault}


def _cure_for(damaged: Stored, current_files: set[Stored], files_of_version: Mapping[str, set[Stored]]) -> str:
    if damaged in current_files:
        return "Build the cache again; only what is damaged is redone."
    users = ", ".join(version for version, files in files_of_version.items() if damaged in files)
    return f"Only earlier versions use it; delete {users} to give them up."


def _mark(mark: Place) -> None:
    """A read-only cache can still be checked."""
    if isinstance(mark, Remote):
        with suppress(InputError):
            mark.write(b"")
    else:
        with suppress(OSError):
            write_atomically(mark, b"")
