"""The states that a task or a flow returns in place of raising, where Prefect would call all errors a failure."""

from typing import Any

from prefect import State, get_run_logger
from prefect.states import Cancelled, Failed

from batchmill.errors import cause_of, printable

from .stopping import Stopped


def ended_by(error: Exception, title: str) -> State[Any]:
    """For an error whose message says all. It is logged, and asking for a failed state's result raises it."""
    if isinstance(error, Stopped):
        return Cancelled(message="The run was stopped. The finished shards are kept.")
    message = printable(cause_of(error))
    get_run_logger().error("%s", f"{printable(title)} failed: {message}")
    return Failed(message=message, data=error)
