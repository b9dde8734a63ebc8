"""A first build of a table, and a rebuild after one row is added."""

import shutil
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import batchmill
from benchmarks.loaders import build_cache
from benchmarks.processes import call_apart, cpu_seconds, new_side
from benchmarks.results import Figure, Result, Target, Turn, ratio, require_same
from benchmarks.settings import Settings
from benchmarks.text_peers import backend_dataset, tokenized_dataset
from benchmarks.turns import take_turns
from benchmarks.tweets import TOKENIZER, write_tweets

ROWS = 300_000
BUDGET_SECONDS = 80  # for each tokenizer's turns
Columns = Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]  # flat ids, lengths and labels, some rows at a time


@dataclass(frozen=True)
class Builder:
    name: str
    build: Callable[[Path], object]
    read: Callable[[Path], Columns]
    output: str  # the name of the folder that it writes


@dataclass(frozen=True)
class Reader:
    name: str
    tokenizer: str
    first_build: Target


READERS = [
    Reader("BERT", TOKENIZER, Target("at least", 3)),
    Reader("GPT-2", "openai-community/gpt2", Target("at least", 4)),
]


def read_batchmill(folder: Path) -> Columns:
    for batch in batchmill.open(folder / "out" / folder.name).loader("train", 4096):
        real = batch["attention_mask"].numpy() == 1
        yield batch["input_ids"].numpy()[real], real.sum(1), batch["labels"].numpy()


def read_datasets(build: Callable[[Path], Any], folder: Path) -> Columns:
    for table in build(folder).with_format("arrow").iter(4096):
        ids = table["input_ids"].combine_chunks()
        yield ids.flatten().to_numpy(), ids.value_lengths().to_numpy(), table["label"].to_numpy()


OURS = Builder("batchmill", build_cache, read_batchmill, "out")
FASTEST = Builder("datasets at its fastest", backend_dataset, partial(read_datasets, backend_dataset), "datasets")
USUAL = Builder("datasets as usual", tokenized_dataset, partial(read_datasets, tokenized_dataset), "datasets")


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
    return [compare(reader, settings) for reader in READERS]


def compare(reader: Reader, settings: Settings) -> Result:
    rows = settings.sized(ROWS, 1000)
    small, large = settings.folder / f"small-{reader.name}", settings.folder / f"large-{reader.name}"
    call_apart(write_tweets, small, 100, "classification", reader.tokenizer)
    call_apart(write_tweets, large, rows, "classification", reader.tokenizer)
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

    sides = {OURS.name: build_and_rebuild, FASTEST.name: partial(build, FASTEST, "first")}
    ours, fastest = take_turns(sides, "CPU s", settings.turns, settings.budget(BUDGET_SECONDS))
    # datasets does everything again, which takes too long to repeat.
    their_rebuilds = [build(FASTEST, "again") for _ in range(1 if settings.hurried else settings.turns)]
    fastest_again = Figure(f"{FASTEST.name}, rebuild", "CPU s", their_rebuilds)
    ours_again = Figure(f"{OURS.name}, rebuild", "CPU s", rebuilds)
    figures = [ours, fastest, ours_again, fastest_again]
    ratios = [
        ratio(f"first build, {reader.name}: speed against {FASTEST.name}", fastest, ours, reader.first_build),
        ratio(f"rebuild, {reader.name}: speed against datasets", fastest_again, ours_again, Target("at least", 10)),
    ]
    if not settings.hurried:
        usual = Figure(USUAL.name, "CPU s", [build(USUAL, "first") for _ in range(settings.turns)])
        figures.append(usual)
        ratios.append(ratio(f"first build, {reader.name}: speed against {USUAL.name}", usual, ours))
    for by_side in digests.values():
        require_same("token ids or labels", by_side)
    work = f"{rows:,} rows of CSV with {reader.name}'s tokenizer, then one more. Token ids and labels are equal."
    return Result(work, figures, ratios)
