"""What the loaders of a cache and of a mix share: their settings, and how many places each rank is dealt."""

from abc import ABC, abstractmethod

import torch

from batchmill.loading.arguments import flag, whole_number
from batchmill.loading.order import divide_up
from batchmill.loading.ranks import place_in_job
from batchmill.loading.sampler import SamplerStandIn

LARGEST_BATCH_SIZE = 2**31 - 1
GPU_THREADS = 2  # the default on a GPU; on a CPU it is none
MAX_THREADS = 256


class DealingLoader(ABC):
    # Released pickles hold the instance attributes, so those keep their names.
    def __init__(
        self,
        batch_size: int,
        drop_last: bool,
        pad: bool,
        rank: int | None,
        world_size: int | None,
        threads: int | None,
        device: torch.device,
    ) -> None:
        self._batch_size = whole_number("batch_size", batch_size, 1, LARGEST_BATCH_SIZE)
        self._drop_last = flag("drop_last", drop_last)
        self._pad = flag("pad", pad)
        self._rank, self._world_size = place_in_job(rank, world_size)
        self._assumes_no_group = world_size is None and self._world_size == 1
        if threads is None:
            threads = GPU_THREADS if device.type == "cuda" else 0
        self._threads = whole_number("threads", threads, 0, MAX_THREADS)
        self._step = self._batch_size * self._world_size  # how far one batch of every rank moves the cursor

    @abstractmethod
    def set_epoch(self, epoch: int) -> None: ...

    @property
    def sampler(self) -> SamplerStandIn:
        """Lightning sets the epoch through it."""
        return SamplerStandIn(self.set_epoch, self._batch_size)

    @property
    def batch_sampler(self) -> SamplerStandIn:
        """Lightning expects it of whatever has a `sampler`."""
        return self.sampler

    def _samples_to_serve(self, remaining: int) -> int:
        """How many of an epoch's remaining places this rank hands out."""
        if not self._drop_last:
            return self._share_of(self._rank, remaining)
        fewest = self._smallest_share(remaining)
        return fewest - fewest % self._batch_size

    def _share_of(self, rank: int, remaining: int) -> int:
        """With `pad`, all ranks get as many as the first."""
        return max(divide_up(remaining if self._pad else remaining - rank, self._world_size), 0)

    def _smallest_share(self, remaining: int) -> int:
        return self._share_of(self._world_size - 1, remaining)
