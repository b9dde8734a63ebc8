"""Opening one version of a cache together with its kind."""

from pathlib import Path

from batchmill.kind import KindContents
from batchmill.registry import find_kind


def open_version(folder: Path, digest: str | None, verify: bool = False) -> KindContents:
    """The current version, or the newest with this digest. `verify` hashes every file, however large."""
    return KindContents.open(folder, digest, find_kind, verify)
