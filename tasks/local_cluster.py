"""Starting Dask's workers on this machine, and stopping them."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import LocalCluster

MAX_DEFAULT_WORKERS = 8  # each one may load torch, which takes half a gigabyte
KILL_SECONDS = 0.3  # for a local worker to end by itself
# Dask sets these for its workers in the parent's environment, where they would slow whatever runs next.
SET_BY_DASK = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED")
# By default each of Dask's processes wakes over a hundred times a second to watch itself, on the cores that shards
# need. A local cluster has no dashboard to show that on, and no limit on memory.
WITHOUT_WATCHING = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


def start_local(workers: int | None, closing: ExitStack) -> LocalCluster:
    """By default, one worker for each core. They stop when `closing` is closed."""
    from dask import config
    from dask.system import CPU_COUNT  # knows of affinity and cgroup limits
    from distributed import LocalCluster

    closing.callback(_restore_environment, dict(os.environ))
    closing.enter_context(config.set(WITHOUT_WATCHING))
    with _deaf_to_interrupts():
        local = LocalCluster(
            n_workers=workers or min(CPU_COUNT, MAX_DEFAULT_WORKERS),
            threads_per_worker=1,
            memory_limit=None,  # Dask would kill the worker that reads one big file for exceeding an even share
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            preload=[*config.get("distributed.worker.preload"), "batchmill.pipeline.local_worker"],
            env={"TOKENIZERS_PARALLELISM": "false"},
        )
    closing.enter_context(local)
    closing.callback(local.sync, _stop_workers, local)
    return local


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Threads and workers that start meanwhile stay so. Only the flow hears Ctrl-C, and stops them in good order."""
    resource_tracker.ensure_running()  # if it started later, it would undo the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


async def _stop_workers(local: LocalCluster) -> None:
    """Dask would wait four seconds for a busy worker, and a shard that is cut short loses nothing."""
    await asyncio.gather(*(nanny.close(KILL_SECONDS) for nanny in local.workers.values()), return_exceptions=True)


def _restore_environment(before: dict[str, str]) -> None:
    for name in SET_BY_DASK:
        os.environ.pop(name, None)
        if name in before:
            os.environ[name] = before[name]
