"""Working through a list of files in the background, a bounded way ahead of their use."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate

from batchmill.cache.manifest import Stored

THREAD_NAME = "batchmill-read-ahead"
THREADS = 2  # one can hash while the other waits for the disk


class ReadAhead:
    """Its threads end whenever they have nothing to do, so an abandoned one leaves none, and a fork needs no care."""

    def __init__(self, fetch: Callable[[Stored], object], files: Sequence[Stored], lead: int) -> None:
        """It fetches `lead` bytes beyond the files that are in use, and at least one file."""
        self.error: Exception | None = None  # the first one of any fetch
        self._fetch = fetch
        self._files = files
        self._lead = lead
        self._bytes_before = [0, *accumulate(file.size for file in files)]
        self._queued = 0
        self._waiting: deque[Stored] = deque()
        self._threads: list[threading.Thread] = []

    def reach(self, count: int) -> None:
        """The first `count` files are in use, or have been."""
        within_lead = bisect_right(self._bytes_before, self._bytes_before[count] + self._lead) - 1
        stop = max(within_lead, count + 1, self._queued)
        turns = range(self._queued, min(stop, len(self._files)))
        self._queued = stop
        self._queue(turns)

    def leave(self, file: Stored) -> None:
        """Its earliest use is over."""

    def close(self) -> None:
        """It waits for no thread, since the garbage collector may call it at any point."""
        self._waiting.clear()

    def _queue(self, turns: range) -> None:
        self._waiting.extend(self._files[turns.start : turns.stop])
        self._start_threads(THREADS)

    def _start_threads(self, most: int) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for _ in range(min(most - len(self._threads), len(self._waiting))):
            # As a daemon, it cannot keep a program that has ended busy with the rest of a cache.
            thread = threading.Thread(target=self._work, name=THREAD_NAME, daemon=True)
            thread.start()
            self._threads.append(thread)

    def _work(self) -> None:
        while True:
            try:
                file = self._waiting.popleft()
            except IndexError:
                return
            try:
                if not self._work_on(file):
                    return
            except Exception as error:
                self.error = self.error or error

    def _work_on(self, file: Stored) -> bool:
        """Gives whether to go on."""
        self._fetch(file)
        return True
