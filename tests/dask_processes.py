"""A `dask scheduler` and `dask worker` processes on loopback, as others would run them."""

import sys
from contextlib import contextmanager

from distributed import Client

from tests.processes import eventually, free_port, started

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def scheduler_in(folder):
    port = free_port()
    with (
        started([*DASK, "scheduler", *LOOPBACK, "--port", port], folder),
        Client(f"tcp://127.0.0.1:{port}", timeout=120, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def worker_of(client, folder, name, *flags, **environment):
    def names():
        return [info["name"] for info in client.scheduler_info(n_workers=-1)["workers"].values()]

    command = [*DASK, "worker", client.scheduler.address, *LOOPBACK, "--nthreads", 1, "--name", name, *flags]
    with started(command, folder, WORKER_NAME=name, **environment):
        eventually(lambda: name in names())
        yield
    eventually(lambda: name not in names())
