"""What trainers look for in a `DataLoader`'s samplers."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerStandIn:
    """It is no torch sampler and has no positions, so nothing can deal a loader's samples to the ranks again."""

    set_epoch: Callable[[int], None]
    batch_size: int
