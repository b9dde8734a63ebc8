"""Which GPU `auto` means.

Choosing one never starts CUDA in this process, because children that it forks later could then not use CUDA.
"""

import functools
import os
import subprocess
import sys

import torch

from batchmill.errors import log

TRIAL = "import sys, torch; torch.ones(1, device=sys.argv[1]).item()"
TRIAL_SECONDS = 120


def own_gpu() -> torch.device | None:
    """The GPU that the program selected, else that of `LOCAL_RANK`, else the first. None if it does not work."""
    count = torch.cuda.device_count()  # unlike `is_available`, it asks NVML and not CUDA
    if not count:
        return None
    selected = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    local_rank = os.environ.get("LOCAL_RANK", "")
    if selected == 0 and local_rank.isdecimal():  # GPU 0 is also what is selected by default
        # Some launchers show each rank only its own GPU, hence the remainder.
        gpu = torch.device("cuda", int(local_rank) % count)
        return gpu if _works(gpu) else None
    # A device without an index follows a later `set_device`.
    return torch.device("cuda") if _works(torch.device("cuda", selected)) else None


@functools.cache
def _works(gpu: torch.device) -> bool:
    """A GPU that is listed may be full, taken, or too old or too new for its driver or for this torch."""
    fault = _fault_here(gpu) if torch.cuda.is_initialized() else _fault_in_new_process(gpu)
    if fault:
        log.warning("%s cannot be used, so `auto` means the CPU: %s", gpu, fault)
    return not fault


def _fault_here(gpu: torch.device) -> str | None:
    try:
        torch.ones(1, device=gpu).item()
    except RuntimeError as error:
        return first_line(error)
    return None


def _fault_in_new_process(gpu: torch.device) -> str | None:
    command = [sys.executable, "-P", "-c", TRIAL, str(gpu)]
    try:
        trial = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TRIAL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return first_line(error)
    if trial.returncode == 0:
        return None
    errors = [line for line in trial.stderr.splitlines() if "Error: " in line]
    return errors[-1] if errors else f"a trial ended with status {trial.returncode}"


def first_line(error: Exception) -> str:
    """An error without the lines of advice on debugging that CUDA adds."""
    return f"{type(error).__name__}: {error}".splitlines()[0]
