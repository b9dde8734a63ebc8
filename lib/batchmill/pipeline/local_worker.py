"""Making a local worker die with its parent. Dask runs `dask_setup` in each one as it starts."""

import ctypes
import signal
import sys

_SET_PARENT_DEATH_SIGNAL = 1


def dask_setup(_worker: object) -> None:
    # Dask watches the parent from a thread, but that thread never runs while a shard is stuck in native code.
    die_with_parent()


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
