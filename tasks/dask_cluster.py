"""The Dask cluster of one flow run. It starts when the first shard is found missing, and not otherwise."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from batchmill.errors import BatchmillError, InputError, bullets, log
from batchmill.pipeline import worker
from batchmill.storage import scratch
from batchmill.storage.remote_path import RemotePath

from .cluster_choice import ClusterChoice, connect
from .stopping import POLL_SECONDS, Stop, Stopped

if TYPE_CHECKING:
    from distributed import Client

GPU = "GPU"  # the Dask resource that marks a worker with a GPU
GPU_WORKER = 0  # the name of the one local worker that uses the GPU
QUIET_SECONDS = 1  # a shorter wait for a worker is not announced
GPU_WAIT_SECONDS = 10  # workers that were started together join within moments of each other
CHECK_SECONDS = 120  # for all workers to say how they differ
# How long closing waits for a connection that is still being made:
CLOSE_SECONDS = 5  # to a cluster that is starting
CLOSE_SCHEDULER_SECONDS = 0.5  # to an address, which may never answer


@dataclass(frozen=True)
class Placement:
    """Where a stage's shards go, and the device that they use there."""

    device: str = "cpu"
    workers: Sequence[int] | None = None
    resources: dict[str, int] | None = None


class Cluster:
    """All stages of a run share one, and call it from their own threads."""

    def __init__(self, choice: ClusterChoice, device: str) -> None:
        self.choice = choice
        self.stop = Stop()
        self._device = device
        self._lock = threading.Lock()
        self._closing = ExitStack()
        self._client: Client | None = None
        self._failure: BatchmillError | None = None

    @property
    def is_started(self) -> bool:
        """It counts from the moment that a stage asks for it."""
        return self._client is not None or self._lock.locked()

    def client(self) -> Client:
        """The first call connects, and starts the workers if need be."""
        with self._lock:
            if self._failure:  # every stage asks, and one time-out is enough
                raise self._failure
            if self._client is None:
                try:
                    self._client = self._connect()
                except BatchmillError as error:
                    self._failure = error
                    raise
            return self._client

    def batch_placement(self) -> Placement:
        """Where the shards go that may use a GPU: those of the `batch` step, and of stages that are `on_gpu`."""
        return self._batch_placement(self.client())

    def check(self, setup: worker.Setup, files: Sequence[Path]) -> None:
        """Refuse a cluster in which some worker lacks this setup, or does not see these files."""
        if self.choice.is_local:
            return
        sizes = [(file, file.stat().st_size) for file in files if not isinstance(file, RemotePath) and file.exists()]
        answers = self.client().run(worker.differences, setup, sizes, on_error="return", callback_timeout=CHECK_SECONDS)
        faults = []
        for address, answer in answers.items():
            faults += [f"the worker at {address} {fault}" for fault in _faults_in(answer)]
        if faults:
            raise InputError(f"{self.choice} cannot run this build:{bullets(faults)}\n{worker.ADVICE}")

    def wait_for_workers(self) -> None:
        """For when all workers were lost. If none comes back, every other stage fails too."""
        try:
            self._wait_for_workers(self.client())
        except InputError as error:
            self._failure = error
            raise

    def close(self) -> None:
        self.stop.set()
        self._failure = Stopped("the run has ended")
        is_held = self._lock.acquire(timeout=CLOSE_SCHEDULER_SECONDS if self.choice.scheduler else CLOSE_SECONDS)
        self._closing.close()
        if self._client:
            scratch.remove_abandoned()  # busy workers were killed
        if is_held:
            self._lock.release()

    def _connect(self) -> Client:
        client = connect(self.choice, self._closing)
        if self.choice.scheduler:
            _check_scheduler(client, self.choice)
        self._wait_for_workers(client)
        if self._device.startswith("cuda"):
            self._batch_placement(client)  # to fail now, and not after hours of other steps
        return client

    def _wait_for_workers(self, client: Client) -> None:
        if self._holds_within(min(QUIET_SECONDS, self.choice.wait), client.nthreads):
            return
        log.warning("waiting up to %g s for a worker to join %s", self.choice.wait, self.choice)
        if not self._holds_within(self.choice.wait, client.nthreads):
            raise InputError(f"{self.choice} has no workers. Start some, or give them longer with --wait.")

    def _batch_placement(self, client: Client) -> Placement:
        if self._device == "cpu":
            return Placement()
        needs_gpu = self._device.startswith("cuda")  # `auto` may do without
        if self.choice.is_local:
            # One worker alone uses the GPU, since each user costs memory on it. It keeps its name when restarted.
            if client.submit(worker.has_gpu, self._device, workers=[GPU_WORKER], pure=False).result():
                return Placement(self._device, workers=[GPU_WORKER])
            fault = "torch sees no GPUs here"
        else:
            seconds = min(GPU_WAIT_SECONDS, self.choice.wait) if needs_gpu else 0
            if self._holds_within(seconds, lambda: gpu_workers(client)):
                return Placement(self._device, resources={GPU: 1})
            fault = f"no worker of {self.choice} was started with `--resources {GPU}=1`"
        if needs_gpu:
            raise InputError(f"`device` is {self._device}, but {fault}. Use auto or cpu.")
        return Placement()

    def _holds_within(self, seconds: float, condition: Callable[[], object]) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() >= deadline:
                return False
            self.stop.pause(POLL_SECONDS)
        return True


def gpu_workers(client: Client) -> list[str]:
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return [address for address, info in workers.items() if info["resources"].get(GPU, 0) >= 1]


def _faults_in(answer: object) -> list[str]:
    """A worker's answer is the result of `worker.differences`, or the error that calling it gave."""
    if isinstance(answer, list):
        return answer
    if isinstance(answer, OSError):  # the worker has just left
        return []
    return [f"has no batchmill, or another ({answer!r})"]


def _check_scheduler(client: Client, choice: ClusterChoice) -> None:
    """The scheduler needs the same batchmill, since it unpickles each shard on the way to its worker."""
    try:
        is_same = client.run_on_scheduler(worker.code_digest) == worker.code_digest()
    except (ImportError, AttributeError):
        is_same = False
    if not is_same:
        raise InputError(f"{choice} has no batchmill, or another than this one. {worker.ADVICE}")
