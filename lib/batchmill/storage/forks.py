"""Locks between threads that are safe across a fork.

A forked child has none of its parent's threads, so a lock that one of them held would never be released. The child
therefore starts with new locks.
"""

import os
import threading

_locks: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def thread_lock(name: str) -> threading.Lock:
    """This process's lock of that name. Ask for it at each use, since a lock that you keep would outlast a fork."""
    return _locks.setdefault(name, threading.Lock())
