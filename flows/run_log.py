"""Names and messages on their way into Prefect's record of a run."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import get_run_logger
from prefect.exceptions import FailedRun, MissingContextError, TerminationSignal

from batchmill.errors import BatchmillError, log, printable

_FLOWS, _TASKS = "prefect.flow_runs", "prefect.task_runs"  # Prefect's loggers
# How Prefect's lines start when a deployed run has ended badly, and its engine raises that ending once more.
_AFTER_THE_RUN = ("Engine execution exited", "Engine execution interrupted")
_TOLD_ALREADY = (BatchmillError, FailedRun, KeyboardInterrupt, TerminationSignal)
_ENDING = re.compile(r"Finished in state (?P<state>\w+)\(")
_NOT_RUN = "Not run, since a stage that it needs did not finish"


def literally(name: str) -> str:
    """With its braces escaped, since Prefect reads a run's name as a format string."""
    return name.replace("{", "{{").replace("}", "}}")


class _RunLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(MissingContextError):
            get_run_logger().log(record.levelno, "%s", printable(record.getMessage()))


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
    if str(record.msg).startswith(_AFTER_THE_RUN) and isinstance(error, _TOLD_ALREADY):
        return False
    if isinstance(error, BatchmillError):
        record.msg = "%s"
        record.args = (printable(str(error)),)
        record.exc_info = None
    return True


def _with_a_short_ending(record: logging.LogRecord) -> bool:
    """A log filter. Prefect's last line on a run would repeat its whole message, quoted as Python does."""
    is_ours = getattr(record, "flow_name", "").startswith("batchmill-")
    ending = _ENDING.match(str(record.msg))
    if not (is_ours and ending):
        return True
    state = ending["state"]
    if state == "Running":  # a cancelled run, whose last state its runner sets
        return False
    if state == "Completed" and record.name == _TASKS:  # each has told what it did
        return False
    record.msg = _NOT_RUN if state == "NotReady" else f"Finished in state {state}"
    if state in ("NotReady", "Cancelled"):  # the fault, if there is one, lies elsewhere
        record.levelno, record.levelname = logging.INFO, "INFO"
    return True


for _logger in (_FLOWS, _TASKS):
    logging.getLogger(_logger).addFilter(_without_traceback)
    logging.getLogger(_logger).addFilter(_with_a_short_ending)
