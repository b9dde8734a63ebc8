"""A first build of a table, and a rebuild after one row is added."""

import shutil
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import batchmill
from benchmarks.loaders import build_cache
from benchmarks.processes import call_apart, cpu_seconds, new_side
from benchmarks.results import Figure, Result, Target, Turn, ratio, require_same
from benchmarks.settings import Settings
from benchmarks.text_peers import tokenized_dataset
from benchmarks.turns import take_turns
from benchmarks.tweets import write_tweets

ROWS = 1_000_000
BUDGET_SECONDS = 300
Columns = Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]  # flat ids, lengths and labels, some rows at a time


@dataclass(frozen=True)
class Builder:
    name: str
    build: Callable[[Path], object]
    read: Callable[[Path], Columns]
    output: str  # the name of the folder that it writes


def read_batchmill(folder: Path) -> Columns:
    for batch in batchmill.open(folder / "out" / folder.name).loader("train", 4096):
        real = batch["attention_mask"].numpy() == 1
        yield batch["input_ids"].numpy()[real], real.sum(1), batch["labels"].numpy()


def read_datasets(folder: Path) -> Columns:
    for table in tokenized_dataset(folder).with_format("arrow").iter(4096):
        ids = table["input_ids"].combine_chunks()
        yield ids.flatten().to_numpy(), ids.value_lengths().to_numpy(), table["label"].to_numpy()


OURS = Builder("batchmill", build_cache, read_batchmill, "out")
THEIRS = Builder("datasets", tokenized_dataset, read_datasets, "datasets")


def digest(builder: Builder, folder: Path) -> str:
    """The checksums of all ids, of all lengths and of all labels."""
    checksums = [0, 0, 0]
    for columns in builder.read(folder):
        for number, column in enumerate(columns):
            checksums[number] = zlib.crc32(column.astype(np.int64), checksums[number])
    return str(tuple(checksums))


def timed_build(builder: Builder, folder: Path) -> float:
    start = cpu_seconds()
    builder.build(folder)
    return cpu_seconds() - start


def warm_up(builder: Builder, folder: Path) -> None:
    """A build of a few other rows does all the imports."""
    shutil.rmtree(folder / builder.output, ignore_errors=True)
    builder.build(folder)


def run(settings: Settings) -> list[Result]:
    rows = settings.sized(ROWS, 1000)
    small, large = settings.folder / "small", settings.folder / "large"
    call_apart(write_tweets, small, 100, "classification")
    call_apart(write_tweets, large, rows, "classification")
    table = (large / "train.csv").read_bytes()
    middle = table.index(b"\n", len(table) // 2) + 1
    tables = {"first": table, "again": table[:middle] + b"One more row in the middle.,1\n" + table[middle:]}
    digests: dict[str, dict[str, object]] = {step: {} for step in tables}  # by step, and then by side
    rebuilds: list[Turn] = []

    def build(builder: Builder, step: str) -> Turn:
        if step == "first":
            shutil.rmtree(large / builder.output, ignore_errors=True)
        (large / "train.csv").write_bytes(tables[step])
        with new_side() as side:
            side.call(warm_up, builder, small)
            turn = side.measure(timed_build, builder, large)
            if builder.name not in digests[step]:
                digests[step][builder.name] = side.call(digest, builder, large)
        return turn

    def build_and_rebuild() -> Turn:
        first = build(OURS, "first")
        rebuilds.append(build(OURS, "again"))
        return first

    sides = {"batchmill, first build": build_and_rebuild, "datasets, first build": lambda: build(THEIRS, "first")}
    ours, theirs = take_turns(sides, "CPU s", settings.turns, settings.budget(BUDGET_SECONDS))
    # datasets does everything again, which takes too long to repeat.
    their_rebuilds = [build(THEIRS, "again") for _ in range(1 if settings.hurried else settings.turns)]
    for by_side in digests.values():
        require_same("token ids or labels", by_side)
    ours_again = Figure("batchmill, rebuild", "CPU s", rebuilds)
    theirs_again = Figure("datasets, rebuild", "CPU s", their_rebuilds)
    ratios = [
        ratio("first build: speed against datasets", theirs, ours, Target("at least", 1)),
        ratio("rebuild: speed against datasets", theirs_again, ours_again, Target("at least", 10)),
    ]
    work = f"{rows:,} rows of CSV with BERT's tokenizer, then one more in the middle. Token ids and labels are equal."
    return [Result(work, [ours, theirs, ours_again, theirs_again], ratios)]
