"""Which code serves a device. Call these through this module: tests replace them, to run a GPU's code on a CPU."""

import torch

from batchmill.compiled import loops


def is_host(device: torch.device) -> bool:
    """Whether its tensors can share memory with NumPy's arrays, and so need not be sent."""
    return device.type == "cpu"


def is_compiled(device: torch.device) -> bool:
    return is_host(device) and loops.are_loaded()
