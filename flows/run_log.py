"""Names and messages on their way into Prefect's record of a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import get_run_logger
from prefect.exceptions import MissingContextError

from batchmill.errors import BatchmillError, log


def literally(name: str) -> str:
    """With its braces escaped, since Prefect reads a run's name as a format string."""
    return name.replace("{", "{{").replace("}", "}}")


class _RunLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(MissingContextError):
            get_run_logger().log(record.levelno, "%s", record.getMessage())


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    """The library's warnings go to the log of the flow or task that caused them."""
    handler = _RunLogHandler()
    propagated = log.propagate
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagated


def _without_traceback(record: logging.LogRecord) -> bool:
    """A log filter. The message of a `BatchmillError` says all, so Prefect logs only that."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, BatchmillError):
        record.msg = "%s"
        record.args = (error,)
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_traceback)
