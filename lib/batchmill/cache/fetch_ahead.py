"""Fetching the files of one pass ahead of their use, and telling the node which of them must stay."""

import os
from collections import deque
from collections.abc import Callable, Sequence

from batchmill.cache.local_copy import LocalCopy, Need, Use
from batchmill.cache.manifest import Stored
from batchmill.cache.read_ahead import ReadAhead

FETCH_THREADS = 8  # most of a request's time is waiting


class FetchAhead(ReadAhead):
    """A *turn* is an index into its files. A file is claimed from when its turn is queued until it is left."""

    def __init__(
        self, fetch: Callable[[Stored], bool], files: Sequence[Stored], lead: int, claims_in: LocalCopy | None
    ) -> None:
        """`fetch` says whether there was room. Without `claims_in`, nothing is ever evicted."""
        super().__init__(fetch, files, lead)
        self._fetch_if_room = fetch
        self._copy = claims_in
        self._process = os.getpid()
        self._claims: dict[int, str] = {}  # by turn
        self._turns: dict[str, deque[int]] = {}  # by path, those that are not left yet
        for turn, file in enumerate(files):
            self._turns.setdefault(file.path, deque()).append(turn)

    def need_of(self, path: str) -> Need:
        turn = next(iter(self._turns.get(path, deque()).copy()), None)
        if turn is None:
            return Need(Use.NONE)
        return Need(Use.CLAIMED if turn < self._queued else Use.LATER, -self._bytes_before[turn])

    def leave(self, file: Stored) -> None:
        self._unclaim(self._turns[file.path].popleft())
        if self._waiting:
            self._start_threads(FETCH_THREADS)

    def close(self) -> None:
        super().close()
        self._turns = {}
        for turn in list(self._claims):
            self._unclaim(turn)

    def _queue(self, turns: range) -> None:
        for turn in turns:
            file = self._files[turn]
            if turn not in self._turns[file.path]:
                continue
            if self._copy:
                self._copy.claim(file.path)
                self._claims[turn] = file.path
            self._waiting.append(file)
        self._start_threads(FETCH_THREADS)

    def _unclaim(self, turn: int) -> None:
        path = self._claims.pop(turn, None)
        if path and self._copy and os.getpid() == self._process:  # a forked child has no claims
            self._copy.unclaim(path)

    def _work_on(self, file: Stored) -> bool:
        if self.need_of(file.path).use != Use.CLAIMED or self._fetch_if_room(file):
            return True
        self._waiting.appendleft(file)  # until a file is left
        return False
