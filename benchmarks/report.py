"""Results as text and as JSON."""

import os
import platform
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from batchmill.errors import counted
from benchmarks.results import Ratio, Result

LIBRARIES = (
    "batchmill datasets datatrove litdata tensordict torchvision torch transformers tokenizers numpy pyarrow "
    "prefect dask"
)
METHOD = (
    "Figures are medians, with the lowest and highest. Times and rates are by CPU seconds on one thread, unless marked."
    "\nMemory is the peak without mapped files. Outside the flows, every side's includes torch and Transformers."
)


def machine() -> dict[str, str]:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = names[0].partition(":")[2].strip() if names else platform.machine()
    hardware = f"{processor}, {len(os.sched_getaffinity(0))} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    installed = {}
    for name in LIBRARIES.split():
        for distribution in metadata.distributions(name=name):  # none, if it is not installed
            installed[name] = distribution.version
    return {"machine": hardware, "Python": platform.python_version()} | installed


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _with_spread(values: Sequence[float], unit: str) -> str:
    spread = f"{number(min(values))} to {number(max(values))}"
    return f"{number(statistics.median(values)):>11} {unit:12}{spread:24}"


def ratio_line(ratio: Ratio) -> str:
    target = f"{ratio.target.relation} {ratio.target.bound:g}x" if ratio.target else ""
    return f"  {ratio.title:46}{_with_spread(ratio.values, 'x')}{target:16}{ratio.verdict}".rstrip()


def result_lines(result: Result) -> list[str]:
    lines = [result.work]
    for figure in result.figures:
        turns = counted(len(figure.turns), "turn")
        lines.append(f"  {figure.side:46}{_with_spread(figure.values, figure.unit)}{turns:8}{figure.peak_mb:7,.0f} MB")
    return lines + [ratio_line(ratio) for ratio in result.ratios]


def as_json(results: Mapping[str, Sequence[Result]], scale: float) -> dict[str, Any]:
    def with_verdicts(result: Result) -> dict[str, Any]:
        ratios = [asdict(ratio) | {"median": ratio.median, "verdict": ratio.verdict} for ratio in result.ratios]
        return asdict(result) | {"ratios": ratios}

    sections = {name: list(map(with_verdicts, section)) for name, section in results.items()}
    return {"versions": machine(), "scale": scale, "sections": sections}
