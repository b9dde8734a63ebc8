"""Dask runs this in each local worker as it starts."""

import ctypes
import signal
import sys

_SET_PARENT_DEATH_SIGNAL = 1


def dask_setup(_worker: object) -> None:
    # Dask's own watch on the parent is a thread, which a shard that is stuck in native code never lets run.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
