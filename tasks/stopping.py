"""Waiting so that a stopped run can end. Prefect does not end one before its stages' threads have ended."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from batchmill.errors import BatchmillError

POLL_SECONDS = 0.2

Result = TypeVar("Result")


class Stopped(BatchmillError):
    """The run was cancelled or interrupted."""


class Stop(threading.Event):
    """It is set when the run is to end. From then on, each of these methods raises `Stopped`."""

    def raise_if_set(self) -> None:
        self.pause(0)

    def pause(self, seconds: float) -> None:
        if self.wait(seconds):
            raise Stopped("the run was stopped")

    def call(self, function: Callable[[], Result]) -> Result:
        """Run work that cannot be interrupted, such as hashing a terabyte, in a thread that a stop leaves behind."""
        outcome: Future[Result] = Future()

        def work() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

        self.raise_if_set()
        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        while not wait([outcome], POLL_SECONDS).done:
            self.raise_if_set()
        return outcome.result()
