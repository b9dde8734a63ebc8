"""The histogram of a target that is a number, made in one pass and in little memory."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from batchmill.columns.arrays import Array

MOST_BINS = 64
FLOAT32_BITS = 24  # bins need be no finer than the stored numbers
LEAST_EXPONENT = -150  # below any float32


@dataclass
class Spread:
    """Bin n counts the values from n * 2 ** exponent up to the next. So bins merge exactly as the range grows."""

    bins: Counter[int] = field(default_factory=Counter)
    exponent: int = LEAST_EXPONENT
    least: float = math.inf
    most: float = -math.inf
    total: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.bins.total()

    def add(self, values: Array) -> None:
        values = values[np.isfinite(values)].astype(np.float64)
        if not len(values):
            return
        self.least, self.most = min(self.least, float(values.min())), max(self.most, float(values.max()))
        self.total += float(values.sum())
        exponent = shared_exponent([self])
        self.bins, self.exponent = self.merged(exponent), exponent
        bins, counts = np.unique(np.floor(np.ldexp(values, -exponent)).astype(np.int64), return_counts=True)
        self.bins.update(dict(zip(bins.tolist(), counts.tolist(), strict=True)))

    def merged(self, exponent: int) -> Counter[int]:
        """The same counts in bins that are at least as wide."""
        bins = Counter[int]()
        for number, count in self.bins.items():
            bins[number >> (exponent - self.exponent)] += count
        return bins


def shared_exponent(spreads: Sequence[Spread]) -> int:
    """That of the narrowest bins in which all of them can be drawn together."""
    least, most = min(spread.least for spread in spreads), max(spread.most for spread in spreads)
    width = max((most - least) / MOST_BINS, math.ldexp(max(-least, most), -FLOAT32_BITS))
    return math.ceil(math.log2(width)) if width else LEAST_EXPONENT
