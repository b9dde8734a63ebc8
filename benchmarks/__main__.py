"""Measure batchmill against its peers. Outputs that disagree are an error; a missed target is not."""

import argparse
import importlib
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import report
from benchmarks.results import Result
from benchmarks.settings import Settings, set_environment

SECTIONS = ("text", "records", "photos", "build", "kinds", "workers", "cached", "gpu")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the inputs' sizes; targets are for 1")
    parser.add_argument("--turns", type=int, default=3, help="how often each side is timed")
    parser.add_argument("--unhurried", action="store_true", help="take all turns, and one section at a time")
    parser.add_argument("--device", help="for the gpu section; cpu tries its code")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every turn's figures")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios as a PNG")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    if arguments.scale <= 0 or arguments.turns < 1:
        parser.error("--scale and --turns must be above 0")
    return arguments


def run_section(name: str, root: Path, arguments: argparse.Namespace) -> list[Result]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=root) as folder:
        settings = Settings(Path(folder), arguments.scale, arguments.turns, not arguments.unhurried, arguments.device)
        results = importlib.import_module(f"benchmarks.sections.{name}").run(settings)
    lines = [line for result in results for line in report.result_lines(result)]
    print("\n".join([f"\n== {name}", *lines, f"({time.monotonic() - start:.0f} s)"]), flush=True)
    return results


def main() -> None:
    arguments, versions, results = parse_arguments(), report.machine(), {}
    print(", ".join(f"{name} {version}" for name, version in versions.items()), report.METHOD, sep="\n")
    names = arguments.sections or SECTIONS
    with tempfile.TemporaryDirectory(prefix="batchmill-bench-") as root, ThreadPoolExecutor(1) as other_core:
        set_environment(Path(root))
        run, beside = partial(run_section, root=Path(root), arguments=arguments), None
        for name in (name for name in SECTIONS if name in names):
            if name == "build" and "kinds" in names and not arguments.unhurried:
                beside = other_core.submit(run, "kinds")  # both count CPU seconds on one core, and take minutes
            results[name] = beside.result() if beside and name == "kinds" else run(name)
            if arguments.json:  # after each section, so that a failure loses no other
                arguments.json.write_text(json.dumps(report.as_json(results, arguments.scale), indent=1) + "\n")
    if ratios := [ratio for own in results.values() for result in own for ratio in result.ratios]:
        scale = "" if arguments.scale == 1 else f", at scale {arguments.scale:g}"
        print(f"\n== all ratios{scale}", *map(report.ratio_line, ratios), sep="\n")
        if arguments.chart:
            from benchmarks.chart import draw

            draw(ratios, f"batchmill on {versions['machine']}{scale}", arguments.chart)


if __name__ == "__main__":
    main()
