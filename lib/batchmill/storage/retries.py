"""Which failures are tried again, and how soon."""

import errno

from batchmill.errors import BatchmillError

RETRY_DELAYS = [0.5, 2.0, 8.0]  # seconds before each further try
_LASTING_ERRNOS = {
    errno.EACCES,
    errno.EDQUOT,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOSPC,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}


def is_transient(error: BaseException) -> bool:
    """False for wrong input, a full disk and the like, which waiting does not cure."""
    if isinstance(error, BatchmillError):
        return False
    return not (isinstance(error, OSError) and error.errno in _LASTING_ERRNOS)
