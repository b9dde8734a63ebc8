"""Measure batchmill against its peers. Outputs that disagree are an error; a missed target is not."""

import argparse
import importlib
import json
import tempfile
import time
from pathlib import Path

from benchmarks import report
from benchmarks.results import Result
from benchmarks.settings import Settings, set_environment

SECTIONS = ("text", "records", "photos", "build", "workers", "kinds", "cached", "gpu")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the inputs' sizes; targets are for 1")
    parser.add_argument("--turns", type=int, default=3, help="how often each side is timed")
    parser.add_argument("--unhurried", action="store_true", help="take all turns of long builds, however slow")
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
    print(f"\n== {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=root) as folder:
        settings = Settings(Path(folder), arguments.scale, arguments.turns, not arguments.unhurried, arguments.device)
        results = importlib.import_module(f"benchmarks.sections.{name}").run(settings)
    for result in results:
        print(*report.result_lines(result), sep="\n")
    print(f"({time.monotonic() - start:.0f} s)", flush=True)
    return results


def main() -> None:
    arguments, versions, results = parse_arguments(), report.machine(), {}
    print(", ".join(f"{name} {version}" for name, version in versions.items()), report.METHOD, sep="\n")
    with tempfile.TemporaryDirectory(prefix="batchmill-bench-") as root:
        set_environment(Path(root))
        for name in arguments.sections or SECTIONS:
            results[name] = run_section(name, Path(root), arguments)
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
