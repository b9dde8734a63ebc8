"""Verifying a cache, wherever it lies."""

from pathlib import Path

from batchmill.cache import checks
from batchmill.errors import CacheError, bullets
from batchmill.pipeline.targets.bucket_audit import audit_bucket
from batchmill.storage.transfers import Place


def audit(cache: Place) -> checks.Audit:
    return checks.audit(cache) if isinstance(cache, Path) else audit_bucket(cache)


def verify(cache: Place) -> int:
    """Refuse a cache in which `audit` finds a fault. Gives the number of bytes checked."""
    bytes_checked, faults = audit(cache)
    if faults:
        raise CacheError(f"{cache} is damaged:{bullets(faults)}")
    return bytes_checked
