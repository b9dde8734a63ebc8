"""What trainers look for in a `DataLoader`'s samplers."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerStandIn:
    """It is no torch sampler and cannot be iterated, so a trainer cannot deal the samples to the ranks once more."""

    set_epoch: Callable[[int], None]
    batch_size: int
