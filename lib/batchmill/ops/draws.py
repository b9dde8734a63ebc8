"""Random draws as a pure function of seed, epoch, sample, operation and element.

Each row has a key, and its nth draw is the hash `mix(key + n * GOLDEN_STEP)`, with n from 1. That is SplitMix64.
Only integer arithmetic is used, so a CPU and a GPU draw the same.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.ops.devices import send
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix
from batchmill.ops.numpy_paths import as_tensor, numpy_if_cpu

RESOLUTION = 1 << 32  # the number of values that a 32-bit draw can take
FEW = 256  # the largest bound that `below_few` handles in int32
_BITS_FOR_FEW = 31 - (FEW - 1).bit_length()  # a draw of this many bits, times such a bound, still fits an int32


@dataclass(frozen=True)
class Draws:
    """One random stream for each row. A row's draws do not depend on the other rows, or on how many are asked for.

    Drawing does not advance a stream: the same call gives the same values again. Use `of` to get unrelated ones.
    """

    keys: Tensor  # [rows] int64

    @classmethod
    def for_samples(cls, seed: int, epoch: int, positions: Tensor) -> "Draws":
        return cls(as_tensor(mix(numpy_if_cpu(positions) * GOLDEN_STEP + key_of("draws", seed, epoch))))

    def of(self, operation: str) -> "Draws":
        """Streams for one purpose, unrelated to those of any other."""
        return Draws(as_tensor(mix(numpy_if_cpu(self.keys) ^ key_of(operation))))

    def split(self, count: int) -> "Draws":
        """`count` rows in place of each one."""
        return Draws(self.of("split").bits(count).flatten())

    def at(self, rows: Tensor, elements: Tensor) -> "Draws":
        """Streams whose keys are `bits(...)[rows, elements]`, without drawing the other elements."""
        keys = numpy_if_cpu(self.keys)[numpy_if_cpu(rows)] + (numpy_if_cpu(elements) + 1) * GOLDEN_STEP
        return Draws(as_tensor(mix(keys)))

    def bits(self, count: int) -> Tensor:
        """[rows, count] uniform int64."""
        steps = torch.arange(1, count + 1, device=self.keys.device) * GOLDEN_STEP
        bits = self.keys[:, None] + steps
        mix(numpy_if_cpu(bits))  # in place
        return bits

    def words(self, count: int) -> Tensor:
        """[rows, count] uniform int32. Each hash gives a pair of these 32-bit words."""
        return self.bits((count + 1) // 2).view(torch.int32)[:, :count]

    def flat_words(self, starts: Array, pairs: Array) -> Array:
        """The first `2 * pairs[r]` of the `words` of each row r, one row after another. It works only on a CPU.

        `starts[r]` is the number of pairs in the rows before r.
        """
        bits = np.arange(starts[-1] + pairs[-1])
        bits *= GOLDEN_STEP
        bits += (self.keys.numpy() + (1 - starts) * GOLDEN_STEP).repeat(pairs)  # each row counts its steps from 1
        words: Array = mix(bits).view(np.int32)
        return words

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
        draws &= (1 << _BITS_FOR_FEW) - 1
        draws *= bound
        draws >>= _BITS_FOR_FEW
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
