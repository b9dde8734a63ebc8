"""A run with nothing to do, against the same checks without Prefect."""

from functools import partial
from pathlib import Path

from benchmarks.processes import time_python
from benchmarks.results import Result, Target, ratio, require
from benchmarks.settings import Settings
from benchmarks.turns import take_turns

BUILD = ["-m", "flows.build_all"]


def times_of_parts(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.glob("caches/*/parts/*")}


def run(settings: Settings) -> list[Result]:
    folder = settings.folder
    sides = {
        "cached run": partial(time_python, BUILD, folder),
        "with --in-process": partial(time_python, [*BUILD, "--in-process"], folder),
    }
    sides["with --in-process"]()  # makes the caches
    parts = times_of_parts(folder)
    figures = take_turns(sides, "wall s", settings.turns)
    unchanged = parts == times_of_parts(folder)
    require(bool(parts) and unchanged, "the cached runs did not leave the first run's parts as they were")
    work = "`python -m flows.build_all` on the bundled examples, with no Prefect server configured."
    return [Result(work, figures, [ratio("cached run: time against --in-process", *figures, Target("at most", 2))])]
