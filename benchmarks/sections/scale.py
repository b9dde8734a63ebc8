"""Beyond memory: block order from a cold disk, many parts, and many ranks.

"Cold" means that the cache's pages are evicted first. In place of a cap on memory, which needs privileges, the pages of
a part are evicted again as soon as the loader releases it. Bytes read are those that Linux counts for the process.
"""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import batchmill
from batchmill.api.opening import open_version
from batchmill.cache.local_files import LocalFiles
from batchmill.cache.manifest import PARTS, Located, Source, Stored
from batchmill.columns.arrays import Ragged
from benchmarks.disk import IO_COUNTS, bytes_read, evict, size_of
from benchmarks.enlarged import change_manifest, write_part
from benchmarks.loaders import build_cache
from benchmarks.processes import call_apart
from benchmarks.results import MB, Figure, Ratio, Result, Target, figure_of, ratio, require
from benchmarks.settings import Settings

WINDOW = 48 << 20
PARTS_IN_WINDOW = 12  # of 4 MiB, the least that a build makes of text
LONG_ROW, SHORT_ROW = 512, 24  # tokens, on average
ROWS = 1_000_000
MANY_PARTS = 100_000
BATCH_SIZE = 32


def build_model(folder: Path) -> Path:
    """A small real cache, whose manifest the large ones take over."""
    folder.mkdir()
    (folder / "rows.csv").write_text("text,label\na b,x\nb c d,y\n")
    (folder / "recipe.toml").write_text('kind = "text"\ntokenizer = "space"\nsplits.train.files = "rows.csv"')
    return build_cache(folder)


def write_cache(model: Path, folder: Path, rows: int, parts: int, tokens: int) -> Path:
    """Random rows, which are the same for any number of parts."""
    shutil.copytree(model, folder)
    manifest = open_version(model, None).manifest
    rng = np.random.default_rng(0)
    lengths = rng.integers(tokens // 2, tokens * 3 // 2 + 1, rows)
    words = Ragged.from_lengths(rng.integers(256, 30_000, lengths.sum(), np.uint16), lengths)

    table, origins = [], []
    for own in np.array_split(np.arange(rows), parts):
        table.append(write_part(folder, {"word 0": words.between(own[0], own[-1] + 1), "labels 0": own % 2}))
        places = write_part(folder, {"source": own * 0, "number": own})
        origins.append(Located(part=places, sources=[Source(file="rows.csv")]))
    split = manifest.splits["train"].model_copy(update={"samples": rows, "origins": origins})
    change_manifest(folder, splits={"train": split}, tables={"train": table})
    return folder


def serve(loader: Any) -> int:
    return sum(len(batch["label"]) for batch in loader)


def read_files(cache: Path) -> int:
    buffer = bytearray(1 << 20)
    for part in (cache / PARTS).iterdir():
        with part.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return 0


def serve_blocks(cache: Path, world_size: int = 1) -> int:
    options = {"shuffle_window": WINDOW, "rank": world_size // 2, "world_size": world_size}
    return serve(batchmill.open(cache).loader("train", BATCH_SIZE, shuffle="blocks", **options))


def first_shuffled_batch(cache: Path) -> int:
    return len(next(iter(batchmill.open(cache).loader("train", BATCH_SIZE, shuffle=True)))["label"])


def cold_turns(cache: Path, turns: int) -> dict[str, list[tuple[float, int]]]:
    """Each side's seconds and bytes read. It changes `LocalFiles`, and so runs in a process of its own."""
    release = LocalFiles.release

    def release_and_evict(self: LocalFiles, file: Stored) -> None:
        release(self, file)
        evict([cache / file.path])

    def measured(work: Callable[[Path], int], cold: bool) -> tuple[float, int]:
        LocalFiles.release = release_and_evict if cold else release  # type: ignore[method-assign]
        if cold:
            evict((cache / PARTS).iterdir())
        before, start = bytes_read(), time.perf_counter()
        work(cache)
        return time.perf_counter() - start, bytes_read() - before

    serve_blocks(cache, 8)  # for the imports
    sides: dict[str, Callable[[Path], int]] = {
        "cold": serve_blocks,
        "rank": partial(serve_blocks, world_size=8),
        "files": read_files,
        "warm": serve_blocks,
    }
    taken: dict[str, list[tuple[float, int]]] = {name: [] for name in sides}
    for _ in range(turns):
        for name, work in sides.items():
            taken[name].append(measured(work, cold=name != "warm"))
    taken["first batch"] = [measured(first_shuffled_batch, cold=True)]
    return taken


def cold_result(model: Path, settings: Settings) -> Result:
    windows = settings.sized(10, 2)
    rows = windows * WINDOW // (2 * LONG_ROW + 10)
    cache = write_cache(model, settings.folder / "cold", rows, windows * PARTS_IN_WINDOW, LONG_ROW)
    size = size_of(cache / PARTS)
    taken = call_apart(cold_turns, cache, settings.turns)
    shutil.rmtree(cache)
    if min(read for _, read in taken["files"]) < size // 2:
        return Result("a cold epoch is left out, since this file system does not evict pages or count reads")

    def rates(side: str) -> list[float]:
        return [size / MB / seconds for seconds, _ in taken[side]]

    def shares(side: str) -> list[float]:
        return [read / size for _, read in taken[side]]

    cold = figure_of("block order, cold", "MB/s", rates("cold"))
    limit = figure_of("the lower of the two", "MB/s", map(min, rates("files"), rates("warm")))
    figures = [
        cold,
        figure_of("block order, warm", "MB/s", rates("warm")),
        figure_of("reading the files in order, cold", "MB/s", rates("files")),
        figure_of("read until a full shuffle's first batch", "MB", [read / MB for _, read in taken["first batch"]]),
    ]
    ratios = [
        Ratio("a cold epoch in block order: bytes read / the cache", shares("cold"), Target("at most", 1.2)),
        ratio("a cold epoch in block order / the files' or the warm rate", cold, limit, Target("at least", 0.7)),
        Ratio("one rank of 8 in block order: bytes read / the cache", shares("rank"), Target("at most", 1 / 6)),
    ]
    return Result(
        f"a cache of {size / MB:.0f} MB, and a window of {WINDOW / MB:.0f} MB, by the wall clock", figures, ratios
    )


def warm_rates(sides: dict[str, tuple[Path, dict[str, Any]]], turns: int, seconds: float) -> dict[str, Figure]:
    """Each side is a cache and its loader's options. A turn is whole epochs, and the first turn is a warm-up."""
    loaders = {name: batchmill.open(cache).loader("train", BATCH_SIZE, **own) for name, (cache, own) in sides.items()}
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(turns + 1):
        for name, loader in loaders.items():
            start, rows = time.process_time(), 0
            while (spent := time.process_time() - start) < seconds:
                loader.set_epoch(loader.state_dict()["epoch"] + 1)
                rows += serve(loader)
            rates[name].append(rows / spent)
    return {name: figure_of(name, "rows/s", values[1:]) for name, values in rates.items()}


def warm_result(model: Path, settings: Settings) -> Result:
    rows = settings.sized(ROWS, 10_000)
    few, many = (write_cache(model, settings.folder / f"in {parts}", rows, parts, SHORT_ROW) for parts in (10, 1000))
    shuffled, of_64 = {"shuffle": True}, {"rank": 5, "world_size": 64}
    sides: dict[str, tuple[Path, dict[str, Any]]] = {
        "10 parts": (few, shuffled),
        "1,000 parts": (many, shuffled),
        "one rank of 64": (few, shuffled | of_64),
        "bucketed, alone": (few, shuffled | {"bucket": True}),
        "bucketed, one rank of 64": (few, shuffled | of_64 | {"bucket": True}),
    }
    figures = call_apart(warm_rates, sides, settings.turns, settings.turn_seconds / 2)
    for cache in (few, many):
        shutil.rmtree(cache)
    compared = [
        ("1,000 parts", "10 parts", 0.7),
        ("one rank of 64", "10 parts", 0.8),
        ("bucketed, one rank of 64", "bucketed, alone", 0.5),
    ]
    ratios = [
        ratio(f"{above} / {below}", figures[above], figures[below], Target("at least", bound))
        for above, below, bound in compared
    ]
    return Result(f"{rows:,} short rows, fully shuffled", list(figures.values()), ratios)


def open_and_serve(cache: Path, rows: int) -> tuple[float, float]:
    open_cache = batchmill.open  # which imports the library
    start = time.process_time()
    opened = open_cache(cache)
    opening = time.process_time() - start
    require(serve(opened.loader("train", BATCH_SIZE, shuffle="blocks")) == rows, "an epoch lacks some rows")
    return opening, time.process_time() - start - opening


def many_parts_result(model: Path, settings: Settings) -> Result:
    parts = settings.sized(MANY_PARTS, 3000)
    cache = write_cache(model, settings.folder / "many", parts, parts, SHORT_ROW)
    opening, serving = call_apart(open_and_serve, cache, parts)
    shutil.rmtree(cache)
    figures = [figure_of("opening", "s", [opening]), figure_of("an epoch", "s", [serving])]
    ratios = [Ratio(f"seconds to open {parts:,} parts", [opening], Target("at most", 2))]
    return Result(f"{parts:,} parts of one row, and as many of origins", figures, ratios)


def run(settings: Settings) -> list[Result]:
    model = build_model(settings.folder / "model")
    cold = [cold_result(model, settings)] if IO_COUNTS.exists() else []
    return [*cold, warm_result(model, settings), many_parts_result(model, settings)]
