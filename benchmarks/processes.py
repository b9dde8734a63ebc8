"""Running one side of a comparison in a process of its own, and watching its memory from outside. Linux only."""

import logging
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from benchmarks.results import MB, Turn

T = TypeVar("T")
# Every side is forked from a process that has imported these, which saves seconds each time.
PRELOADED = ["torch", "transformers.models.auto.tokenization_auto", "transformers.models.bert.tokenization_bert"]


def cpu_seconds() -> float:
    """Of this process's threads, and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def private_mb(process: psutil.Process) -> float:
    """Mapped files are left out, since the system takes those pages back at will."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / MB


@dataclass(frozen=True)
class Side:
    pool: ProcessPoolExecutor
    process: psutil.Process

    def call(self, function: Callable[..., T], *args: Any) -> T:
        return self.pool.submit(function, *args).result()

    def measure(self, function: Callable[..., float], *args: Any) -> Turn:
        """The function's result, with the peak memory while it ran."""
        future = self.pool.submit(function, *args)
        peak = private_mb(self.process)
        while not wait([future], timeout=0.02).done:
            peak = max(peak, private_mb(self.process))
        return Turn(future.result(), peak)


@contextmanager
def new_side() -> Iterator[Side]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with ProcessPoolExecutor(1, context) as pool:
        pid = pool.submit(_set_up).result()
        yield Side(pool, psutil.Process(pid))


def _set_up() -> int:
    import cv2
    import pyarrow
    import torch

    logging.getLogger("batchmill").setLevel(logging.ERROR)  # the builds' notes would break up the printed tables
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    pyarrow.set_cpu_count(1)
    return psutil.Process().pid


def call_apart(function: Callable[..., T], *args: Any) -> T:
    """Call it in a new process, so that its imports and memory do not stay in this one."""
    with new_side() as side:
        return side.call(function, *args)


def measure_apart(function: Callable[..., float], *args: Any) -> Turn:
    """One turn in a new process, which nothing earlier has warmed."""
    with new_side() as side:
        return side.measure(function, *args)


def time_python(arguments: list[str], folder: Path, environment: Mapping[str, str] | None = None) -> Turn:
    """Wall-clock seconds of a command, and the peak memory of its largest process."""
    command = [sys.executable, *arguments]
    peak = 0.0
    with tempfile.TemporaryFile() as log:
        start = time.monotonic()
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    root = psutil.Process(process.pid)
                    peak = max(peak, *map(private_mb, [root, *root.children(recursive=True)]))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)  # listing processes more often would take time from the workers
            seconds = time.monotonic() - start
        if process.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return Turn(seconds, peak)
