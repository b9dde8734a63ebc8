"""How a flow reaches whoever started it. A flow's parameters go to the server as JSON, so this cannot be one."""

from contextvars import ContextVar

from flows.outcomes import Outcome


class Watcher:
    """Hears nothing; the console overrides it. Stages call it from their own threads."""

    def progress(self, title: str, done: int, total: int) -> None:
        pass

    def finished(self, outcome: Outcome) -> None:
        pass


NOBODY = Watcher()
WATCHER = ContextVar("watcher", default=NOBODY)
