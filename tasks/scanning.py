"""Hashing inputs on Dask's workers."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from batchmill.pipeline.catalog import Catalog
from batchmill.pipeline.worker import attempt_scan, code_digest
from batchmill.sources.scanners import Scanners, in_threads

from .dask_cluster import Cluster
from .fan_out import LOOK_SECONDS

Result = TypeVar("Result")


class ClusterScanners(Scanners):
    """Files that were only touched or moved are hashed too, and such a run must start no cluster.

    So the workers are used only if they run already, or if the store is empty and they are sure to be needed.
    """

    width = 64

    def __init__(self, cluster: Cluster, catalog: Catalog) -> None:
        self._cluster = cluster
        self._is_first_build = catalog.is_empty()

    def run(self, scans: Sequence[Callable[[], Result]]) -> list[Result]:
        if not (self._is_first_build or self._cluster.is_started):
            return super().run(scans)
        answers = in_threads([partial(self._on_a_worker, scan) for scan in scans], self.width)
        redone = iter(super().run([scan for scan, answer in zip(scans, answers, strict=True) if answer is None]))
        return [next(redone) if answer is None else answer for answer in answers]

    def _on_a_worker(self, scan: Callable[[], Result]) -> Result | None:
        client = self._cluster.client()
        future = client.submit(attempt_scan, scan, code_digest(), key=f"scan-{uuid.uuid4().hex}")
        finished = threading.Event()
        future.add_done_callback(lambda _: finished.set())
        try:
            while not finished.wait(LOOK_SECONDS):
                self._cluster.stop.raise_if_set()
                if not client.nthreads():  # Dask would wait for ever
                    return None
            answer: Result | None = future.result() if future.status == "finished" else None
            return answer
        finally:
            future.release()
