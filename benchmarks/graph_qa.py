"""What graph_qa's fast paths are worth, on generated data shaped like CommonsenseQA's.

    python -m benchmarks.graph_qa [QUESTIONS]

The two sides take turns on one thread, and each build has a fresh process. Times are medians of CPU seconds.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import batchmill
from benchmarks.generated import write_graph_qa

QUESTIONS = 2500
BATCH_SIZE = 128
BUILDS, EPOCHS = 3, 15  # turns of each side
WITHOUT_FAST_PATHS = {
    "batchmill.sources.pickle_runs._run_pattern": lambda _: mock.Mock(finditer=lambda _: ()),
    "batchmill.compiled.loops._library": "turned off",
    "batchmill.ops.buffers.SMALLEST": sys.maxsize,
}


@contextmanager
def fast_paths(on: bool) -> Iterator[None]:
    import torch

    torch.set_num_threads(1)
    with ExitStack() as patches:
        if not on:
            for name, value in WITHOUT_FAST_PATHS.items():
                patches.enter_context(mock.patch(name, value))
        yield


def measure_build(folder: Path, fast: bool) -> dict[str, float]:
    from transformers import AutoTokenizer  # noqa: F401 (imports are not timed)

    with fast_paths(fast), tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        batchmill.build(folder, out, device="cpu")
        seconds = time.process_time() - start
    return {"build, s": seconds, "peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000}


def measure_epochs(cache: Any, fast: bool) -> dict[str, float]:
    figures = {}
    with fast_paths(fast):
        for name, augment in (("plain epoch, s", False), ("augmented epoch, s", True)):
            start = time.process_time()
            for _ in cache.loader("train", BATCH_SIZE, shuffle=True, augment=augment):
                pass
            figures[name] = time.process_time() - start
    return figures


def report(runs: list[dict[str, float]]) -> None:
    """The runs alternate, starting without the fast paths."""
    for name in runs[0]:
        slow = statistics.median(run[name] for run in runs[0::2])
        fast = statistics.median(run[name] for run in runs[1::2])
        print(f"{name:20}{slow:10.3f}{fast:10.3f}{slow / fast:8.2f}")


def main(questions: int) -> None:
    context = multiprocessing.get_context("spawn")
    print(f"{'':20}{'without':>10}{'with':>10}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        folder = Path(name)
        pool.submit(write_graph_qa, folder, questions).result()
        report([pool.submit(measure_build, folder, fast).result() for fast in (False, True) * BUILDS])
        cache = batchmill.build(folder, folder / "caches")
        report([measure_epochs(cache, fast) for fast in (False, True) * EPOCHS])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else QUESTIONS)
