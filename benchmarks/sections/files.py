"""Many small files: tables against the same rows in one file, and the share of a build that scanning photos takes."""

import gzip
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
from PIL import Image
from pyarrow import csv, parquet

import batchmill
from batchmill.sources.inputs import SETTLE_SECONDS, Inputs
from benchmarks.generated import sentences
from benchmarks.processes import call_apart, cpu_seconds, measure_apart, time_python
from benchmarks.results import Result, Target, Turn, ratio, require_same
from benchmarks.settings import Settings
from benchmarks.turns import take_turns

FILES = 2000
ROWS_IN_A_FILE = 25
PHOTOS = 5000
BUDGET_SECONDS = 30
TWICE = Target("at most", 2)
BUILD_COMMAND = ["-c", "import batchmill; batchmill.build('.', 'out', device='cpu')"]


def write_gzip(table: pyarrow.Table, path: Path) -> None:
    with gzip.open(path, "wb", compresslevel=1) as file:
        csv.write_csv(table, file)


WRITERS: dict[str, Callable[[pyarrow.Table, Path], None]] = {
    "csv": csv.write_csv,
    "csv.gz": write_gzip,
    "parquet": parquet.write_table,
}


def write_tables(folder: Path, suffix: str, files: int, rows: int) -> None:
    texts = list(sentences(np.random.default_rng(0), rows, mean_words=20))
    table = pyarrow.table({"text": texts, "label": [len(text) % 3 for text in texts]})
    (folder / "rows").mkdir(parents=True)
    each = rows // files
    for number in range(files):
        WRITERS[suffix](table.slice(number * each, each), folder / f"rows/{number:05}.{suffix}")
    (folder / "recipe.toml").write_text('name = "rows"\nkind = "text"\n[splits.train]\nfiles = "rows/*"\n')


def write_photos(folder: Path, count: int) -> list[str]:
    rng = np.random.default_rng(0)
    names = [f"{number % 10}/{number}.jpg" for number in range(count)]
    for name in names:
        (folder / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(folder / "train" / name)
    keys = 'name = "photos"\nkind = "image_text"\ntask = "classification"\ninput_size = 32\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nimages = "train"\n')
    return names


def time_build(folder: Path, is_first: bool) -> float:
    import batchmill.kinds.image_text.plan  # imports are not timed
    import batchmill.kinds.text.plan

    if is_first:
        shutil.rmtree(folder / "out", ignore_errors=True)
    start = cpu_seconds()
    batchmill.build(folder, folder / "out", device="cpu")
    return cpu_seconds() - start


def time_scan(folder: Path, names: Sequence[str]) -> float:
    from batchmill.kinds.image_text.catalog import HEADER
    from batchmill.sources.folders import scan_files

    shutil.rmtree(folder / "notes", ignore_errors=True)
    start = cpu_seconds()
    scan_files(Inputs(folder / "notes"), folder / "train", names, HEADER)
    return cpu_seconds() - start


def tables(settings: Settings, suffix: str) -> Result:
    files = settings.sized(FILES, 40)
    rows = files * ROWS_IN_A_FILE
    folders = {"one file": settings.folder / f"one {suffix}", f"{files:,} files": settings.folder / f"many {suffix}"}
    for folder, count in zip(folders.values(), (1, files), strict=True):
        call_apart(write_tables, folder, suffix, count, rows)
    time.sleep(SETTLE_SECONDS)  # the digests of newer files are not remembered

    figures, ratios = [], []
    works: list[tuple[str, str, Callable[[Path], Turn], Target | None]] = [
        ("first build", "CPU s", lambda folder: measure_apart(time_build, folder, True), TWICE),
        ("unchanged, as a command", "s", partial(time_python, BUILD_COMMAND), TWICE),
        ("unchanged, without imports", "CPU s", lambda folder: measure_apart(time_build, folder, False), None),
    ]
    for work, unit, measure, target in works:
        sides = {f"{work}: {name}": partial(measure, folder) for name, folder in folders.items()}
        one, many = take_turns(sides, unit, settings.turns, settings.budget(BUDGET_SECONDS))
        figures += [one, many]
        ratios.append(ratio(f"{suffix}, {work}: time of many files against one", many, one, target))
    require_same("digests", {name: batchmill.open(folder / "out/rows").digest for name, folder in folders.items()})
    return Result(f"Building {rows:,} rows of {suffix} in one process.", figures, ratios)


def photos(settings: Settings) -> Result:
    folder = settings.folder / "photos"
    names = call_apart(write_photos, folder, settings.sized(PHOTOS, 100))
    time.sleep(SETTLE_SECONDS)
    sides = {
        "first build": partial(measure_apart, time_build, folder, True),
        "its scan alone": partial(measure_apart, time_scan, folder, names),
    }
    whole, scan = take_turns(sides, "CPU s", settings.turns, settings.budget(BUDGET_SECONDS))
    work = f"Building {len(names):,} photos of 32 by 32 pixels in one process."
    return Result(work, [whole, scan], [ratio("photos: the scan's share of a build", scan, whole)])


def run(settings: Settings) -> list[Result]:
    return [*(tables(settings, suffix) for suffix in WRITERS), photos(settings)]
