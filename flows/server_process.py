"""The temporary server's process. It ends when its standard input closes, so it outlives not even a killed parent."""

import os
import socket
import sys
import threading
import time

import uvicorn

GRACE_SECONDS = 10


def serve(descriptor: int) -> None:
    config = uvicorn.Config("prefect.server.api.server:create_app", factory=True, log_level="error", lifespan="on")
    server = uvicorn.Server(config)

    def stop_with_parent() -> None:
        os.read(0, 1)
        server.should_exit = True
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    serve(int(sys.argv[1]))
