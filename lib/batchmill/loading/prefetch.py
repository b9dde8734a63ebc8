"""Making batches ahead of the caller: in threads, and on a GPU in streams of their own."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import torch

from batchmill.loading.request import Batch

THREAD_NAME = "batchmill-prefetch"

Result = TypeVar("Result")


def run_ahead(jobs: Iterable[Callable[[], Batch]], threads: int, device: torch.device) -> Iterator[Batch]:
    """In order. Beside the one last handed out, at most `threads` + 1 batches exist."""
    if device.type == "cuda":
        return _on_side_streams(jobs, threads, device)
    return _ahead(jobs, threads)


def _ahead(jobs: Iterable[Callable[[], Result]], threads: int) -> Generator[Result, None, None]:
    if not threads:
        yield from (job() for job in jobs)
        return
    pool, waiting, process = ThreadPoolExecutor(threads, THREAD_NAME), iter(jobs), os.getpid()
    try:
        running = deque(map(pool.submit, islice(waiting, threads)))
        while running:
            running.extend(map(pool.submit, islice(waiting, 1)))
            yield running.popleft().result()
    finally:
        if os.getpid() == process:  # in a forked child, the pool's locks may be held for ever
            # The garbage collector may close this in one of the pool's own threads, which cannot wait for itself.
            pool.shutdown(wait=not threading.current_thread().name.startswith(THREAD_NAME), cancel_futures=True)


def _on_side_streams(jobs: Iterable[Callable[[], Batch]], threads: int, device: torch.device) -> Iterator[Batch]:
    """Copies and collation overlap with training, and where collation must wait, it waits for its own work alone."""
    gpu = torch.cuda.current_device() if device.index is None else device.index
    streams, process = [_side_stream(gpu, number) for number in range(max(threads, 1))], os.getpid()

    def on_stream(number: int, job: Callable[[], Batch]) -> Callable[[], tuple[Batch, Any]]:
        def run() -> tuple[Batch, Any]:
            stream = streams[number % len(streams)]
            if threads:
                torch.cuda.set_device(stream.device)  # a new thread starts on GPU 0, and would take memory there
            with torch.cuda.stream(stream):
                return job(), stream.record_event()

        return run

    results = _ahead((on_stream(*numbered) for numbered in enumerate(jobs)), threads)
    try:
        for batch, ready in results:
            (current := torch.cuda.current_stream(device)).wait_event(ready)
            for value in batch.values():
                if isinstance(value, torch.Tensor):
                    value.record_stream(current)  # else its memory could be reused while the caller still reads it
            yield batch
    finally:
        results.close()
        if os.getpid() == process:  # a forked child cannot use CUDA
            for stream in streams:
                stream.synchronize()  # batches made ahead may still read tables that are freed with the loader


@functools.cache
def _side_stream(gpu: int, number: int) -> torch.cuda.Stream:
    """Kept for all epochs and loaders, since torch reuses cached memory only on the stream that first had it."""
    return torch.cuda.Stream(gpu)
