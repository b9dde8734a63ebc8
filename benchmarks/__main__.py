"""Measure batchmill against its peers. Outputs that disagree are an error; a missed target is not."""

import argparse
import importlib
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from batchmill.compiled import loops
from benchmarks import report
from benchmarks.results import Result
from benchmarks.settings import Settings, set_environment

USUAL = ("text", "records", "photos", "build", "kinds", "workers", "cached", "gpu")
BY_NAME = ("cleaning", "files", "chat", "corpus", "mix", "scale", "bucket", "subgraphs")
SECTIONS = (*USUAL, *BY_NAME)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    choices = f"by default {', '.join(USUAL)}; also {', '.join(BY_NAME)}"
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=choices)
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


def run_sections(root: Path, arguments: argparse.Namespace) -> dict[str, list[Result]]:
    """In the order of `SECTIONS`. `build` and `kinds` may run at once: each takes minutes, and times only one core."""
    names = [name for name in SECTIONS if name in (arguments.sections or USUAL)]
    by_section = {}
    kinds_ahead = None
    with ThreadPoolExecutor(1) as other_core:
        for name in names:
            if name == "build" and "kinds" in names and not arguments.unhurried:
                kinds_ahead = other_core.submit(run_section, "kinds", root, arguments)
            if name == "kinds" and kinds_ahead:
                by_section[name] = kinds_ahead.result()
            else:
                by_section[name] = run_section(name, root, arguments)
            if arguments.json:  # after each section, so that a failure loses no other
                arguments.json.write_text(json.dumps(report.as_json(by_section, arguments.scale), indent=1) + "\n")
    return by_section


def main() -> None:
    arguments = parse_arguments()
    versions = report.machine()
    print(", ".join(f"{name} {version}" for name, version in versions.items()), loops.status(), report.METHOD, sep="\n")
    with tempfile.TemporaryDirectory(prefix="batchmill-bench-") as root:
        set_environment(Path(root))
        by_section = run_sections(Path(root), arguments)
    results = chain.from_iterable(by_section.values())
    ratios = [ratio for result in results for ratio in result.ratios]
    if not ratios:
        return
    scale = "" if arguments.scale == 1 else f", at scale {arguments.scale:g}"
    print(f"\n== all ratios{scale}", *map(report.ratio_line, ratios), sep="\n")
    if arguments.chart:
        from benchmarks.chart import draw

        draw(ratios, f"batchmill on {versions['machine']}{scale}", arguments.chart)


if __name__ == "__main__":
    main()
