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

GROWTH, WARM_UP, LEVEL = 10, 4, Target("at most", 1.25)


@dataclass(frozen=True)
class Kind:
    name: str
    write: Callable[[Path, int], None]
    samples: str
    smaller: int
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
    for own in (folder, warm_up):
        shutil.rmtree(own / "out", ignore_errors=True)
    with new_side() as side:
        side.call(build_cache, warm_up)
        return side.measure(timed_build, folder, samples)


def measure(kind: Kind, settings: Settings) -> Result:
    smaller = settings.sized(kind.smaller, WARM_UP + 1)
    sizes = (WARM_UP, smaller, larger := GROWTH * smaller)
    folders = {size: settings.folder / kind.name / str(size) for size in sizes}
    for size, folder in folders.items():
        folder.mkdir(parents=True)
        call_apart(kind.write, folder, size)
    sides = {f"build of {size:,}": partial(first_build, folders[size], size, folders[WARM_UP]) for size in sizes[1:]}
    small, large = take_turns(sides, "CPU s", settings.turns)
    unit, path = f"{kind.samples}/s", folders[larger] / "out" / str(larger)
    built = Figure("build rate", unit, [Turn(larger / turn.value, turn.peak_mb) for turn in large.turns])
    modes = {"plain batches": False} | ({"augmented batches": True} if kind.augments else {})
    openers = {name: partial(batchmill_epochs, path, kind.batch_size, augment) for name, augment in modes.items()}
    rates, _ = race_loaders(openers, drain, larger, unit, settings)
    shutil.rmtree(settings.folder / kind.name)
    memory = [big.peak_mb / little.peak_mb for big, little in zip(large.turns, small.turns, strict=True)]
    ratios = [
        ratio(f"{kind.name}: time for ten times the data", large, small, Target("at most", 11)),
        Ratio(f"{kind.name}: memory for ten times the data", memory, LEVEL),
    ]
    work = f"{kind.name}: {smaller:,} and {larger:,} {kind.samples}, and the larger in batches of {kind.batch_size}."
    return Result(
        work + ("" if kind.augments else " Its task has no augmentation."), [small, large, built, *rates], ratios
    )


def run(settings: Settings) -> list[Result]:
    return [measure(kind, settings) for kind in KINDS]
