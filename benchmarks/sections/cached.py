"""A run with nothing to do, against the least that Prefect takes."""

from functools import partial
from pathlib import Path

from benchmarks.processes import time_python
from benchmarks.results import Result, Target, ratio, require
from benchmarks.settings import Settings
from benchmarks.turns import take_turns

EMPTY_FLOW = "from prefect import flow\n\n\n@flow\ndef empty():\n    pass\n\n\nempty()\n"


def times_of_parts(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.glob("caches/*/parts/*")}


def run(settings: Settings) -> list[Result]:
    folder = settings.folder
    (folder / "empty.py").write_text(EMPTY_FLOW)
    sides = {
        "cached run": partial(time_python, ["-m", "flows.build_all"], folder),
        "empty flow": partial(time_python, ["empty.py"], folder),
    }
    take_turns(sides, "wall s", 1)  # makes the caches and Prefect's database
    parts = times_of_parts(folder)
    figures = take_turns(sides, "wall s", settings.turns)
    unchanged = parts == times_of_parts(folder)
    require(bool(parts) and unchanged, "the cached runs did not leave the first run's parts as they were")
    work = "`python -m flows.build_all` on the bundled examples. Each side starts its own temporary server."
    return [Result(work, figures, [ratio("cached run: time against an empty flow", *figures, Target("at most", 1.2))])]
