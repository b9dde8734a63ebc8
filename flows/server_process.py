"""The temporary server's process, which its parent steers through standard input.

A first byte starts the server. When the input closes it ends, so it does not outlive even a parent that was killed.
"""

import gc
import os
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn

GRACE_SECONDS = 10  # for the server to stop in good order


def serve(descriptor: int) -> None:
    """`descriptor` is that of a socket that is listening already."""
    wanted = threading.Event()
    unwanted = threading.Event()

    def follow_parent() -> None:
        if os.read(0, 1):
            wanted.set()
            os.read(0, 1)  # returns when the input closes
            unwanted.set()
            time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    gc.disable()  # the import makes a million objects, and none of them is garbage
    from prefect.server.api.server import create_app

    _queue_transactions()
    wanted.wait()  # nothing has touched the database so far
    server = uvicorn.Server(uvicorn.Config(create_app(), log_level="error", lifespan="on"))
    gc.freeze()
    gc.enable()

    def stop_when_unwanted() -> None:
        unwanted.wait()
        server.should_exit = True

    threading.Thread(target=stop_when_unwanted, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])
    os._exit(0)  # all is saved, and freeing those objects takes a second


def _queue_transactions() -> None:
    """Make each transaction wait for SQLite's write lock as it begins. PostgreSQL is not affected.

    Most of Prefect's transactions read first and then write. If anything else writes in between, SQLite refuses them
    at once, and the request fails with a 503, which loses a click on Run.
    """
    from prefect.server.database import PrefectDBInterface
    from prefect.server.database.dependencies import set_interface_class

    class Queued(PrefectDBInterface):
        @asynccontextmanager
        async def session_context(
            self, begin_transaction: bool = False, with_for_update: bool = False
        ) -> AsyncIterator[Any]:
            async with super().session_context(begin_transaction, with_for_update=True) as session:
                yield session

    set_interface_class(Queued)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
