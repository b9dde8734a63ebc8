"""The Dask cluster of one flow run. It starts when the first shard is found missing, and not otherwise."""

from __future__ import annotations

import logging
import os
import signal
import threading
from contextlib import ExitStack
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING

from batchmill.errors import BatchmillError, InputError
from batchmill.pipeline.worker import has_gpu

if TYPE_CHECKING:
    from distributed import Client

MAX_DEFAULT_WORKERS = 8  # each one may load torch, which takes half a gigabyte
POLL_SECONDS = 0.2
CONNECT_SECONDS = 15
WORKER_WAIT_SECONDS = 300


class Stopped(BatchmillError):
    """The run was cancelled or interrupted."""


class Cluster:
    """Local workers, or those of the scheduler at `address`, which is left running."""

    def __init__(self, workers: int | None, address: str | None) -> None:
        self._workers = workers
        self._address = address
        self._lock = threading.Lock()
        self._open = ExitStack()
        self._client: Client | None = None
        self._failure: BatchmillError | None = None
        self.stopping = threading.Event()

    def client(self) -> Client:
        with self._lock:
            if self._failure:  # every stage asks, and one time-out is enough
                raise self._failure
            if self._client is None:
                _silence_dask()
                self._client = self._attach(self._address) if self._address else self._start_local()
            return self._client

    def gpu_worker(self) -> list[int] | None:
        """The name of the one local worker that may use the GPU, since each user costs memory on it; else None."""
        if self._address:
            return None
        # Worker 0 keeps its name when it is restarted.
        answer = self.client().submit(has_gpu, workers=[0], pure=False)
        while not answer.done():
            self.pause(POLL_SECONDS / 10)
        return [0] if answer.result() else None

    def pause(self, seconds: float = 0) -> None:
        """Every wait goes through here, since Prefect cannot end a run before its stages' threads have ended."""
        if self.stopping.wait(seconds):
            raise Stopped("the run was stopped")

    def close(self) -> None:
        self.stopping.set()
        with self._lock:
            self._failure = Stopped("the run has ended")
            self._open.close()

    def _attach(self, address: str) -> Client:
        from distributed import Client

        try:
            client: Client = self._open.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            self._failure = InputError(f"no Dask scheduler answers at {address}: {error}. Check `--scheduler`.")
            raise self._failure from None
        if not client.nthreads():
            logging.getLogger("batchmill").warning("waiting for a worker to join the scheduler at %s", address)
        for _ in range(WORKER_WAIT_SECONDS):
            if client.nthreads():
                return client
            self.pause(1)
        self._failure = InputError(f"the Dask scheduler at {address} has no workers. Start some with `dask worker`.")
        raise self._failure

    def _start_local(self) -> Client:
        from distributed import Client, LocalCluster

        self._open.callback(_restore_thread_settings, dict(os.environ))
        # Workers inherit this thread's mask, so Ctrl-C reaches the flow alone, which stops them in good order.
        resource_tracker.ensure_running()  # its own start would undo the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        local = LocalCluster(
            n_workers=self._workers or min(_usable_cores(), MAX_DEFAULT_WORKERS),
            threads_per_worker=1,
            memory_limit=None,  # Dask would kill the worker that reads one big file for exceeding an even share
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            env={"TOKENIZERS_PARALLELISM": "false"},
        )
        client: Client = self._open.enter_context(Client(self._open.enter_context(local), set_as_default=False))
        return client


def _silence_dask() -> None:
    """Its log is full of harmless tracebacks; what matters reaches the stage as an error."""
    import distributed  # noqa: F401 (the import sets the level)

    logging.getLogger("distributed").setLevel(logging.CRITICAL)


def _usable_cores() -> int:
    from dask.system import CPU_COUNT  # knows of affinity and cgroup limits

    return int(CPU_COUNT)


def _restore_thread_settings(before: dict[str, str]) -> None:
    # Dask sets these for its workers in the parent's environment, where they would slow whatever runs next.
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"):
        os.environ.pop(name, None)
        if name in before:
            os.environ[name] = before[name]
