"""Jobs that are prepared together, by whichever thread comes to one of them first."""

import threading
from collections.abc import Callable
from functools import partial

from batchmill.loading.served import Batch, BatchJobs


def deferred(jobs: BatchJobs, count: int) -> BatchJobs:
    """The `count` jobs of a generator, which is itself run only by those jobs."""
    shared = _Shared(jobs)
    return (partial(shared.run, number) for number in range(count))


class _Shared:
    def __init__(self, jobs: BatchJobs) -> None:
        self._jobs = enumerate(jobs)
        self._ready: dict[int, Callable[[], Batch]] = {}
        self._error: Exception | None = None
        self._lock = threading.Lock()  # a forked child makes its jobs anew, and so never meets this one

    def run(self, number: int) -> Batch:
        with self._lock:
            while number not in self._ready:
                self._prepare_next()
            job = self._ready.pop(number)
        return job()

    def _prepare_next(self) -> None:
        if self._error:
            raise self._error
        try:
            number, job = next(self._jobs)
        except Exception as error:
            self._error = error  # the generator has ended, and all its other jobs fail alike
            raise
        self._ready[number] = job
