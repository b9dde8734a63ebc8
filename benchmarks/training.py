"""The padding that bucketing saves; and on a large table, the time to a first batch and the memory over ten epochs.

python -m benchmarks.training [ROWS]
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

import batchmill
from benchmarks.generated import sentences, write_text
from benchmarks.results import MB

ROWS = 10_000_000


def report_padding(folder: Path) -> None:
    """Documents of one or more sentences, three on average."""
    write_text(folder, rows=0)  # only the header and the recipe
    rng = np.random.default_rng(0)
    written = sentences(rng, 200_000, 12)
    with (folder / "train.csv").open("a") as file:
        file.writelines(f"{' '.join(islice(written, count))},0\n" for count in rng.geometric(1 / 3, 50_000))
    cache = batchmill.build(folder, folder / "out")
    for bucket in (False, True):
        words = [batch["text.word"] for batch in cache.loader("train", 32, shuffle=True, bucket=bucket)]
        padding = sum(int((ids == 0).sum()) for ids in words) / sum(ids.numel() for ids in words)
        width = np.mean([ids.shape[1] for ids in words])
        print(f"bucket={bucket}: mean width {width:.0f}, {padding:.1%} padding")


def build_large(folder: Path, rows: int) -> Path:
    write_text(folder, rows, mean_words=6)
    return batchmill.build(folder, folder / "out").path


def report_loading(path: Path, rows: int) -> None:
    import torch  # noqa: F401 (imports are not timed)

    for share, bucket in ((0, False), (0.9, False), (0.9, True)):
        start = time.monotonic()
        loader = batchmill.open(path).loader("train", 1024, shuffle=True, bucket=bucket)
        loader.load_state_dict(loader.state_dict() | {"cursor": int(share * rows)})
        next(iter(loader))
        print(f"open and first batch at {share:.0%}, bucket={bucket}: {time.monotonic() - start:.2f} s")
    loader = batchmill.open(path).loader("train", 1024, shuffle=True, threads=1)
    memory = []
    for epoch in range(10):
        loader.set_epoch(epoch)
        for _ in loader:
            pass
        used = psutil.Process().memory_info()
        memory.append((used.rss - used.shared) // MB)
    print("MB without mapped files, after each epoch:", memory)


def main(rows: int) -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        with tempfile.TemporaryDirectory() as name:
            pool.submit(report_padding, Path(name)).result()
        with tempfile.TemporaryDirectory() as name:
            cache = pool.submit(build_large, Path(name), rows).result()
            pool.submit(report_loading, cache, rows).result()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else ROWS)
