"""Keeps torch working in a forked child, once a batch has started its OpenMP threads.

In the child, GNU OpenMP would wait for ever for threads that only the parent has. So those threads are ended before
each fork, and OpenMP starts them again when it needs them.
"""

import ctypes
import multiprocessing
import os

import torch

_SOFT_PAUSE = 1  # OpenMP's `omp_pause_soft`, which keeps every setting


def end_threads_before_forks() -> None:
    # The name is found in whichever OpenMP torch is linked to. Some builds of torch have none.
    pause = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
    if pause is None:
        return
    # A child that was forked before this call may have lost its threads already, and would wait for them to end.
    if multiprocessing.parent_process():
        return

    def end_threads() -> None:
        if torch.get_num_threads() > 1:
            pause(_SOFT_PAUSE)

    os.register_at_fork(before=end_threads)
