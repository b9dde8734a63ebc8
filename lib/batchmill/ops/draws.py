"""Random draws as a pure function of seed, epoch, sample, operation and element.

Each row has a key, and its nth draw is the hash `mix(key + n * GOLDEN_STEP)`, with n from 1. That is SplitMix64.
Only integer arithmetic is used, so a CPU and a GPU draw the same.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from batchmill.compiled import loops
from batchmill.ops import routes
from batchmill.ops.devices import send
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix

RESOLUTION = 1 << 32  # the number of values that a 32-bit draw can take
FEW = 256  # the largest bound that `below_few` handles in int32
BITS_FOR_FEW = 31 - (FEW - 1).bit_length()  # a draw of this many bits, times such a bound, still fits an int32


@dataclass(frozen=True)
class Draws:
    """One random stream for each row. A row's draws do not depend on the other rows, or on how many are asked for.

    Drawing does not advance a stream: the same call gives the same values again. Use `of` to get unrelated ones.
    """

    keys: Tensor  # [rows] int64

    @classmethod
    def for_samples(cls, seed: int, epoch: int, positions: Tensor) -> "Draws":
        return cls(_mixed(positions, factor=GOLDEN_STEP, term=key_of("draws", seed, epoch)))

    def of(self, operation: str) -> "Draws":
        """Streams for one purpose, unrelated to those of any other."""
        return Draws(_mixed(self.keys, salt=key_of(operation)))

    def split(self, count: int) -> "Draws":
        """`count` rows in place of each one."""
        return Draws(self.of("split").bits(count).flatten())

    def at(self, rows: Tensor, elements: Tensor) -> "Draws":
        """Streams whose keys are `bits(...)[rows, elements]`, without drawing the other elements."""
        return Draws(_mixed(self.keys[rows] + (elements + 1) * GOLDEN_STEP))

    def bits(self, count: int) -> Tensor:
        """[rows, count] uniform int64."""
        steps = torch.arange(1, count + 1, device=self.keys.device) * GOLDEN_STEP
        return _mixed(self.keys[:, None] + steps)

    def words(self, count: int) -> Tensor:
        """[rows, count] uniform int32. Each hash gives a pair of these 32-bit words."""
        return self.bits((count + 1) // 2).view(torch.int32)[:, :count]

    def below(self, bound: Tensor | int, count: int) -> Tensor:
        """[rows, count] uniform in 0 .. bound - 1, for bounds up to 2**31 that broadcast to that shape."""
        draws = self._unsigned_words(count)
        draws *= bound
        draws >>= 32
        return draws

    def below_few(self, bound: Tensor, count: int, most: int) -> Tensor:
        """Like `below`, for bounds up to `most`. If that is few, the draws are int32 and uniform to 1 in 30,000."""
        if most > FEW:
            return self.below(bound, count)
        draws = self.words(count)
        draws &= (1 << BITS_FOR_FEW) - 1
        draws *= bound
        draws >>= BITS_FOR_FEW
        return draws

    def choice(self, weights: list[float], count: int) -> Tensor:
        """[rows, count] indices into `weights`, each with a chance in proportion to its weight."""
        edges = [round(RESOLUTION * sum(weights[:stop]) / sum(weights)) for stop in range(1, len(weights))]
        draws = self._unsigned_words(count)
        return torch.bucketize(draws, send(np.array(edges, np.int64), self.keys.device), right=True)

    def uniform(self, count: int) -> Tensor:
        """[rows, count] float64 between 0 and 1, and never either."""
        return (self._unsigned_words(count).double() + 0.5) / RESOLUTION

    def normal(self, count: int) -> Tensor:
        """[rows, count] float64 from N(0, 1). Devices may differ in the last bits."""
        normal: Tensor = torch.special.ndtri(self.uniform(count))
        return normal

    def _unsigned_words(self, count: int) -> Tensor:
        """[rows, count] int64, uniform below `RESOLUTION`."""
        return self.words(count).view(torch.uint32).long()


def _mixed(values: Tensor, factor: int = 1, term: int = 0, salt: int = 0) -> Tensor:
    """The hashes of int64 values, as a new tensor."""
    if routes.is_compiled(values.device):
        values = values.long().contiguous()
        hashes = torch.empty_like(values)
        loops.run("mixed", values, factor, term, salt, hashes)
        return hashes
    if factor != 1 or term:
        values = values * factor + term
    return mix(values ^ salt)
