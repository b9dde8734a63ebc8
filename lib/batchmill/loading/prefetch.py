"""Making batches ahead of the caller: in threads, and on a GPU in streams of their own."""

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


def made(jobs: Iterable[Callable[[], Batch]], threads: int, device: torch.device) -> Iterator[Batch]:
    """In order. Beside the one last handed out, at most `threads` + 1 batches exist."""
    if device.type == "cuda":
        return _on_side_streams(jobs, threads, device)
    return _ahead(jobs, threads)


def _ahead(jobs: Iterable[Callable[[], Result]], threads: int) -> Generator[Result, None, None]:
    if not threads:
        yield from (job() for job in jobs)
        return
    pool, waiting = ThreadPoolExecutor(threads, THREAD_NAME), iter(jobs)
    try:
        running = deque(map(pool.submit, islice(waiting, threads)))
        while running:
            running.extend(map(pool.submit, islice(waiting, 1)))
            yield running.popleft().result()
    finally:
        # The garbage collector may close this in one of the pool's own threads, which cannot wait for itself.
        pool.shutdown(wait=not threading.current_thread().name.startswith(THREAD_NAME), cancel_futures=True)


def _on_side_streams(jobs: Iterable[Callable[[], Batch]], threads: int, device: torch.device) -> Iterator[Batch]:
    """Copies and collation overlap with training, and where collation must wait, it waits for its own work alone."""
    streams = [torch.cuda.Stream(device) for _ in range(max(threads, 1))]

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
        for stream in streams:
            stream.synchronize()  # batches made ahead may still read tables that are freed with the loader
