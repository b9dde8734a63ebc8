"""A stage's missing shards as Dask futures."""

from __future__ import annotations

import queue
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from batchmill.pipeline.store import Job, Receipt
from batchmill.pipeline.worker import attempt
from tasks.cluster import POLL_SECONDS, Cluster

if TYPE_CHECKING:
    from distributed import Future

QUEUED_PER_THREAD = 4  # enough to keep workers busy; more would only load the scheduler


def fan_out(cluster: Cluster, jobs: Sequence[Job], on_gpu: bool) -> Iterator[tuple[Job, Receipt]]:
    """Results as they finish. After a failure no more are started, and the first job's error is raised."""
    client = cluster.client()
    worker = cluster.gpu_worker() if on_gpu else None
    waiting = enumerate(jobs)
    running: dict[Future[Receipt | Exception], tuple[int, Job]] = {}
    finished: queue.SimpleQueue[Future[Receipt | Exception]] = queue.SimpleQueue()
    errors: dict[int, Exception] = {}
    limit = QUEUED_PER_THREAD * max(sum(client.nthreads().values()), 1)

    def top_up() -> None:
        for number, job in islice(waiting, max(limit - len(running), 0)):
            future = client.submit(attempt, job, pure=False, workers=worker)
            running[future] = number, job
            future.add_done_callback(finished.put)

    try:
        top_up()
        while running:
            cluster.pause()
            try:
                future = finished.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            number, job = running.pop(future)
            try:
                result = future.result()
            except Exception as error:  # its workers died
                result = error
            future.release()  # else Dask would compute it again if its worker died
            if isinstance(result, Exception):
                errors[number] = result
                continue
            if not errors:
                top_up()
            yield job, result
    finally:
        for future in running:
            future.release()
    if errors:
        raise errors[min(errors)]
