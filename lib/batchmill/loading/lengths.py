"""Remembering the lengths of all samples. With a full shuffle and bucketing, every rank needs every one."""

from collections.abc import Callable

import numpy as np

from batchmill.columns.arrays import Array, narrow

MOST_SAMPLES = 1 << 28  # at two bytes each, as a rule
SCAN_GAIN = 16  # looking up this share of the samples at random takes about as long as scanning them all
SCANNED_AT_ONCE = 1 << 14


class KnownLengths:
    """It looks lengths up until a scan would have been as cheap, and then scans."""

    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._looked_up = 0
        self._lengths: Array | None = None

    def at(self, positions: Array, look_up: Callable[[Array], Array | None]) -> Array | None:
        if self._lengths is None:
            self._looked_up += len(positions)
            found = look_up(positions)
            if found is not None and self._samples <= min(self._looked_up * SCAN_GAIN, MOST_SAMPLES):
                self._lengths = self._scan(look_up)
            return found
        return self._lengths.take(positions)

    def _scan(self, look_up: Callable[[Array], Array | None]) -> Array:
        firsts = range(0, self._samples, SCANNED_AT_ONCE)
        runs = (np.arange(first, min(first + SCANNED_AT_ONCE, self._samples)) for first in firsts)
        return np.concatenate([narrow(np.asarray(look_up(run))) for run in runs])
