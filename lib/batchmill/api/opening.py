"""Opening one version of a cache together with its kind."""

import atexit
import shutil
import tempfile
from pathlib import Path

from batchmill.cache.manifest import CURRENT, VERSIONS
from batchmill.cache.remote_versions import find_remote_manifest
from batchmill.kind import KindContents
from batchmill.registry import find_kind
from batchmill.storage.files import write_atomically
from batchmill.storage.remote import Remote


def open_version(folder: Path, digest: str | None, verify: bool = False) -> KindContents:
    """The current version, or the newest with this digest. `verify` hashes every file, however large."""
    return KindContents.open(folder, digest, find_kind, verify)


def fetch_version(cache: Remote, digest: str | None) -> Path:
    """Copy a version into a temporary folder."""
    fetched = find_remote_manifest(cache, digest)
    folder = Path(tempfile.mkdtemp(prefix="batchmill-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file in fetched.manifest.stored():
        write_atomically(folder / file.path, (cache / file.path).read(), durable=False)
    for name in (CURRENT, f"{VERSIONS}/1-{fetched.manifest.digest}.json"):
        write_atomically(folder / name, fetched.data, durable=False)
    return folder
