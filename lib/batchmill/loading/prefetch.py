"""Making batches ahead of the caller: in threads, and on a GPU in streams of their own."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from typing import TypeVar

import torch

from batchmill.loading.served import Batch

THREAD_NAME = "batchmill-prefetch"

Result = TypeVar("Result")


def run_ahead(jobs: Iterable[Callable[[], Batch]], threads: int, device: torch.device) -> Iterator[Batch]:
    """The jobs' batches, in order. Beside the one last handed out, at most `threads` + 1 batches exist."""
    if device.type == "cuda":
        return _on_side_streams(jobs, threads, device)
    return _in_threads(jobs, threads)


def _in_threads(jobs: Iterable[Callable[[], Result]], threads: int) -> Generator[Result, None, None]:
    if not threads:
        yield from (job() for job in jobs)
        return
    process = os.getpid()
    pool = ThreadPoolExecutor(threads, THREAD_NAME)
    waiting = iter(jobs)
    try:
        running = deque(map(pool.submit, islice(waiting, threads)))
        while running:
            running.extend(map(pool.submit, islice(waiting, 1)))  # one more job, if there is one
            yield running.popleft().result()
    finally:
        if os.getpid() == process:  # in a forked child, the pool's locks may be held for ever
            # The garbage collector may close this in one of the pool's own threads, which cannot wait for itself.
            is_pool_thread = threading.current_thread().name.startswith(THREAD_NAME)
            pool.shutdown(wait=not is_pool_thread, cancel_futures=True)


def _on_side_streams(jobs: Iterable[Callable[[], Batch]], threads: int, device: torch.device) -> Iterator[Batch]:
    """Copies and collation overlap with training, and where collation must wait, it waits for its own work alone."""
    process = os.getpid()
    gpu = torch.cuda.current_device() if device.index is None else device.index
    streams = [_side_stream(gpu, number) for number in range(max(threads, 1))]

    def run_on(stream: torch.cuda.Stream, job: Callable[[], Batch]) -> tuple[Batch, torch.cuda.Event]:
        if threads:
            torch.cuda.set_device(stream.device)  # a new thread starts on GPU 0, and would take memory there
        with torch.cuda.stream(stream):
            return job(), stream.record_event()

    jobs_on_streams = (functools.partial(run_on, stream, job) for stream, job in zip(cycle(streams), jobs))
    results = _in_threads(jobs_on_streams, threads)
    try:
        for batch, ready in results:
            callers_stream = torch.cuda.current_stream(device)
            callers_stream.wait_event(ready)
            for value in batch.values():
                if isinstance(value, torch.Tensor):
                    value.record_stream(callers_stream)  # else its memory could be reused while the caller reads it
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
