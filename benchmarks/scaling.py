"""How a first build through the flow, on two workers, grows with its input. Linux only.

    python benchmarks/scaling.py text 500000 5000000
    python benchmarks/scaling.py region_text 900 9000
    python benchmarks/scaling.py image_text 300 3000

Sizes count rows or pictures. Memory is the peak without mapped files, sampled 20 times a second.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from generated import WRITERS

from flows.server import temporary_server

MB = 10**6


def measure_build(folder: Path, prefect_url: str) -> dict[str, float]:
    command = [sys.executable, "-m", "flows.build_all", folder, "--out", folder / "out", "--workers", "2", "--json"]
    environment, peaks, start = os.environ | {"PREFECT_API_URL": prefect_url}, Counter[int](), time.monotonic()
    flow = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while flow.poll() is None:
        with suppress(psutil.Error):
            for process in [flow, *flow.children(recursive=True)]:
                memory = process.memory_info()
                peaks[process.pid] = max(peaks[process.pid], memory.rss - memory.shared)
        time.sleep(0.05)
    if flow.returncode:
        raise subprocess.CalledProcessError(flow.returncode, command)
    return {
        "time, s": time.monotonic() - start,
        "flow, MB": peaks.pop(flow.pid) / MB,
        "worker, MB": max(peaks.values()) / MB,
        "cache, MB": size_of(folder / "out" / folder.name) / MB,
    }


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main(kind: str, sizes: list[int]) -> None:
    runs = []
    with temporary_server() as url:
        for size in sizes:
            with tempfile.TemporaryDirectory() as name:
                WRITERS[kind](folder := Path(name), size)
                runs.append({"size": size, "input, MB": size_of(folder) / MB} | measure_build(folder, url))
    for name in runs[0]:
        figures = "".join(f"{run[name]:14,.1f}" for run in runs)
        print(f"{name:12}{figures}{runs[-1][name] / runs[0][name]:8.2f}x")


if __name__ == "__main__":
    main(sys.argv[1], list(map(int, sys.argv[2:])))
