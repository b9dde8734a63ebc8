"""A worker's side process, in which torch counts as not installed.

Transformers imports torch wherever it finds it, which doubles its time and adds half a gigabyte, and loading a
tokenizer needs none of that. Hiding torch in the worker itself would break the models that later shards load.
"""

import functools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from batchmill.pipeline.local_worker import die_with_parent

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

_PROGRAM = f"import sys; sys.modules['torch'] = None; from {__name__} import serve; serve()"
_one_call = threading.Lock()


def needs_no_torch(function: Function) -> Function:
    """Mark a shard's function that imports Transformers only for a tokenizer."""
    function.__dict__["needs_no_torch"] = True
    return function


def spares_torch(function: Callable[..., Any]) -> bool:
    return hasattr(function, "needs_no_torch") and "torch" not in sys.modules


def attempt(call: Callable[[], Result]) -> Result | None:
    """None if it fails there in any way. The caller then makes the call itself, and meets any fault of the input."""
    with _one_call:
        try:
            process = _process()
            assert process.stdin and process.stdout
            process.stdin.write(pickle.dumps(call))
            process.stdin.flush()
            result: Result | None = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _process.cache_clear()
            return None
        return result


@functools.cache
def _process() -> subprocess.Popen[bytes]:
    """It is kept for the worker's next tokenizer."""
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1"}
    command = [sys.executable, "-P", "-c", _PROGRAM]
    return subprocess.Popen(command, env=os.environ | settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def serve() -> None:
    """The side process itself, which answers calls until its input closes."""
    die_with_parent()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not be taken for an answer
    calls = os.fdopen(0, "rb")
    while calls.peek(1):
        call = pickle.load(calls)
        result = None
        with suppress(Exception):
            result = call()
        answers.write(pickle.dumps(result))
        answers.flush()
