"""Random draws as a pure function of seed, epoch, sample, operation and element.

Only integer arithmetic is used, so a CPU and a GPU draw the same.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from batchmill.ops.devices import send
from batchmill.ops.mixing import GOLDEN_STEP, key_of, mix

RESOLUTION = 1 << 32


@dataclass(frozen=True)
class Draws:
    """One random stream for each row. A row's draws do not depend on the other rows, or on how many are asked for."""

    keys: Tensor  # [rows] int64

    @classmethod
    def for_samples(cls, seed: int, epoch: int, positions: Tensor) -> "Draws":
        return cls(mix(positions * GOLDEN_STEP + key_of("draws", seed, epoch)))

    def of(self, operation: str) -> "Draws":
        """Streams for one purpose, unrelated to those of any other."""
        return Draws(mix(self.keys ^ key_of(operation)))

    def split(self, count: int) -> "Draws":
        """`count` rows in place of each one."""
        return Draws(self.of("split").bits(count).flatten())

    def at(self, rows: Tensor, elements: Tensor) -> "Draws":
        """A row for each of these elements of these rows."""
        return Draws(mix(self.keys[rows] + (elements + 1) * GOLDEN_STEP))

    def bits(self, count: int) -> Tensor:
        """[rows, count] uniform int64."""
        steps = torch.arange(1, count + 1, device=self.keys.device) * GOLDEN_STEP
        return mix(self.keys[:, None] + steps)

    def below(self, bound: Tensor | int, count: int) -> Tensor:
        """[rows, count] uniform in 0 .. bound - 1, for bounds up to 2**31 that broadcast to that shape."""
        draws = self._halves(count)
        draws *= bound
        draws >>= 32
        return draws

    def choice(self, weights: list[float], count: int) -> Tensor:
        """[rows, count] indices into `weights`, each with a chance in proportion to its weight."""
        edges = [round(RESOLUTION * sum(weights[:stop]) / sum(weights)) for stop in range(1, len(weights))]
        return torch.bucketize(self._halves(count), send(np.array(edges, np.int64), self.keys.device), right=True)

    def uniform(self, count: int) -> Tensor:
        """[rows, count] float64 between 0 and 1, and never either."""
        return (self._halves(count).double() + 0.5) / RESOLUTION

    def normal(self, count: int) -> Tensor:
        """[rows, count] float64 from N(0, 1). Devices may differ in the last bits."""
        normal: Tensor = torch.special.ndtri(self.uniform(count))
        return normal

    def _halves(self, count: int) -> Tensor:
        """Uniform below 2**32, two from each hash."""
        return self.bits((count + 1) // 2).view(torch.uint32)[:, :count].long()
