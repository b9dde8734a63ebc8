"""Verifying a cache in a bucket. Every file is read and hashed, and none is kept."""

from contextlib import suppress

from batchmill.cache import manifest as layout
from batchmill.cache.checks import Audit, cure_for
from batchmill.cache.manifest import Stored
from batchmill.errors import CacheError, InputError
from batchmill.pipeline.targets.bucket_cache import BucketCache, manifest_in
from batchmill.storage.remote import Remote
from batchmill.storage.transfers import at_once, remote_fault


def audit_bucket(folder: Remote) -> Audit:
    """Hash every file of every version, and mark the damaged ones."""
    cache = BucketCache(folder)
    if layout.CURRENT not in cache.objects:
        raise CacheError(f"{folder} is not a cache: it has no {layout.CURRENT}.")
    current_files = set(manifest_in(folder / layout.CURRENT).stored())
    faults = []
    files_of_version = {}
    for version in cache.versions():
        try:
            files_of_version[f"{layout.VERSIONS}/{version.name}"] = set(manifest_in(version).stored())
        except CacheError as error:
            faults.append(str(error))

    def fault_in(file: Stored) -> str | None:
        return remote_fault(folder / file.path, file.size, file.digest)

    files = sorted(current_files.union(*files_of_version.values()), key=lambda file: file.path)
    for file, fault in zip(files, at_once(fault_in, files), strict=True):
        if fault:
            faults.append(f"{file.path} {fault}. {cure_for(file, current_files, files_of_version)}")
            with suppress(InputError):  # a read-only cache can still be checked
                (folder / layout.DAMAGED / file.digest).write(b"")
    return Audit(sum(file.size for file in files), faults)
