"""Locks between threads that a fork cannot strand. A child has none of the threads that held them."""

import os
import threading

_locks: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def thread_lock(name: str) -> threading.Lock:
    """This process's lock of that name. Ask for it at each use."""
    return _locks.setdefault(name, threading.Lock())
