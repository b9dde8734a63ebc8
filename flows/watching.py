"""How a flow reports progress to whoever started it.

A flow's parameters go to the server as JSON, so the watcher reaches it through a context variable instead.
"""

from contextvars import ContextVar

from flows.outcomes import Outcome


class Watcher:
    """This one ignores all that it is told, and the console subclasses it. Stages call it from their own threads."""

    def progress(self, title: str, done: int, total: int) -> None:
        pass

    def finished(self, outcome: Outcome) -> None:
        pass


NOBODY = Watcher()
WATCHER = ContextVar("watcher", default=NOBODY)
