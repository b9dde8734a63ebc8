"""Each kind's own rates, and how its build grows with ten times the data."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import batchmill
from benchmarks import generated
from benchmarks.loaders import batchmill_epochs, build_cache
from benchmarks.processes import call_apart, cpu_seconds, new_side
from benchmarks.results import Figure, Ratio, Result, Target, Turn, ratio, require
from benchmarks.settings import Settings
from benchmarks.turns import drain, race_loaders, take_turns

GROWTH = 10
WARM_UP = 4  # samples
TIME_TARGET = Target("at most", 11)
MEMORY_TARGET = Target("at most", 1.25)


@dataclass(frozen=True)
class Kind:
    name: str
    write: Callable[[Path, int], None]
    samples: str  # what they are called
    smaller: int  # how many the smaller build has
    batch_size: int
    augments: bool = True


KINDS = (
    Kind("text", generated.write_text, "rows", 25_000, 256, augments=False),
    Kind("graph_qa", partial(generated.write_graph_qa, per_pickle=200), "questions", 200, 128),
    Kind("region_text", generated.write_region_text, "pictures", 400, 32),
    Kind("visual_dialog", generated.write_visual_dialog, "dialogs", 1000, 20, augments=False),
    Kind("image_text", partial(generated.write_image_text, side=224), "photos", 40, 32),
)


def timed_build(folder: Path, samples: int) -> float:
    start = cpu_seconds()
    path = build_cache(folder)
    seconds = cpu_seconds() - start
    require(len(batchmill.open(path).dataset("train")) == samples, f"{path} lacks some of its {samples} samples")
    return seconds


def first_build(folder: Path, samples: int, warm_up: Path) -> Turn:
    """In a new process, where a build of a few samples has done the imports."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    shutil.rmtree(warm_up / "out", ignore_errors=True)
    with new_side() as side:
        side.call(build_cache, warm_up)
        return side.measure(timed_build, folder, samples)


def write_inputs(kind: Kind, samples: int, settings: Settings) -> Path:
    folder = settings.folder / kind.name / str(samples)
    folder.mkdir(parents=True)
    call_apart(kind.write, folder, samples)
    return folder


def loading_rates(kind: Kind, cache: Path, samples: int, settings: Settings) -> list[Figure]:
    openers = {"plain batches": partial(batchmill_epochs, cache, kind.batch_size, augment=False)}
    if kind.augments:
        openers["augmented batches"] = partial(batchmill_epochs, cache, kind.batch_size, augment=True)
    return race_loaders(openers, drain, samples, f"{kind.samples}/s", settings).figures


def measure(kind: Kind, settings: Settings) -> Result:
    smaller = settings.sized(kind.smaller, WARM_UP + 1)
    larger = GROWTH * smaller
    warm_up = write_inputs(kind, WARM_UP, settings)
    folders = {size: write_inputs(kind, size, settings) for size in (smaller, larger)}
    sides = {f"build of {size:,}": partial(first_build, folder, size, warm_up) for size, folder in folders.items()}
    small, large = take_turns(sides, "CPU s", settings.turns)
    samples_per_second = [Turn(larger / turn.value, turn.peak_mb) for turn in large.turns]
    build_rate = Figure("build rate", f"{kind.samples}/s", samples_per_second)
    rates = loading_rates(kind, folders[larger] / "out" / str(larger), larger, settings)
    shutil.rmtree(settings.folder / kind.name)

    memory = [big.peak_mb / little.peak_mb for big, little in zip(large.turns, small.turns, strict=True)]
    ratios = [
        ratio(f"{kind.name}: time for ten times the data", large, small, TIME_TARGET),
        Ratio(f"{kind.name}: memory for ten times the data", memory, MEMORY_TARGET),
    ]
    work = f"{kind.name}: {smaller:,} and {larger:,} {kind.samples}, and the larger in batches of {kind.batch_size}."
    if not kind.augments:
        work += " Its task has no augmentation."
    return Result(work, [small, large, build_rate, *rates], ratios)


def run(settings: Settings) -> list[Result]:
    return [measure(kind, settings) for kind in KINDS]
