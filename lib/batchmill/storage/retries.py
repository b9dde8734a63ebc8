"""Which failures are tried again, and how soon."""

import errno

from batchmill.errors import BatchmillError

RETRY_DELAYS = [0.5, 2.0, 8.0]
_LASTING = {errno.EACCES, errno.EDQUOT, errno.ENOSPC, errno.ENOTDIR, errno.EPERM, errno.EROFS}
_LASTING |= {errno.ELOOP, errno.ENAMETOOLONG}


def is_transient(error: BaseException) -> bool:
    """False for wrong input, a full disk and the like, which waiting does not cure."""
    return not isinstance(error, BatchmillError) and not (isinstance(error, OSError) and error.errno in _LASTING)
