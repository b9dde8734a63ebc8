"""Where inputs are looked at and hashed. By default that is in threads, and the flow lends its workers."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

THREADS = 8
LOOKS_AT_ONCE = 256
WAITING_SECONDS = 0.05  # a run of looks that waits this long for the disk is worth threads

Scan = dict[str, Any]  # a note's JSON: `digest`, `size`, and whatever else this sort of scan learns
Item = TypeVar("Item")
Result = TypeVar("Result")


class Scanners:
    width = THREADS  # how many scans are worth starting at once

    def run(self, scans: Sequence[Callable[[], Result]]) -> list[Result]:
        """A scan may run on another machine, so it must be fit to pickle, and say which file it saw there."""
        return in_threads(scans)


def in_threads(calls: Sequence[Callable[[], Result]], count: int = THREADS) -> list[Result]:
    """After a failure no more calls are started, and the earliest one's error is raised.

    A thread pool is not used, since an exit would wait for it to finish hashing a terabyte.
    """
    if len(calls) < 2:
        return [call() for call in calls]
    waiting = deque(enumerate(calls))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while not errors:
            try:
                number, call = waiting.popleft()
            except IndexError:
                return
            try:
                results[number] = call()
            except BaseException as error:
                errors[number] = error

    threads = [threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True) for _ in calls[:count]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()  # after an interrupt
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(calls))]


def look_at_each(look: Callable[[Item], Result], items: Sequence[Item], at_once: int = LOOKS_AT_ONCE) -> list[Result]:
    """For calls such as `stat`, which take microseconds on a local disk and milliseconds on a network share.

    Threads would slow the quick ones down, so they are started only once the calls are seen to wait.
    """

    def look_at_run(start: int) -> list[Result]:
        return list(map(look, items[start : start + at_once]))

    results: list[Result] = []
    for start in range(0, len(items), at_once):
        clock, busy = time.monotonic(), time.thread_time()
        results += look_at_run(start)
        if (time.monotonic() - clock) - (time.thread_time() - busy) > WAITING_SECONDS:
            rest = [partial(look_at_run, later) for later in range(start + at_once, len(items), at_once)]
            return [*results, *chain.from_iterable(in_threads(rest))]
    return results
