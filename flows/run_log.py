"""Names and messages on their way into Prefect's record of a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import get_run_logger
from prefect.exceptions import MissingContextError

from batchmill.errors import BatchmillError, log


def literally(name: str) -> str:
    """Prefect takes a run's name for a format string."""
    return name.replace("{", "{{").replace("}", "}}")


class _ToRun(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(MissingContextError):
            get_run_logger().log(record.levelno, "%s", record.getMessage())


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    """The library's warnings go to the log of the flow or task that caused them."""
    handler, propagates = _ToRun(), log.propagate
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagates


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], BatchmillError):
        record.msg, record.args, record.exc_info = "%s", (record.exc_info[1],), None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_traceback)
