"""An epoch's samples, dealt to ranks in turn and cut into batches."""

import os
from collections.abc import Iterator

import numpy as np
import torch.distributed

from batchmill.cache.columns import Array
from batchmill.errors import InputError
from batchmill.loading.arguments import whole_number
from batchmill.loading.order import shuffled
from batchmill.loading.request import LARGEST_SEED, Batch, Collator

ORDER_BLOCK = 16_384  # places permuted at a time, which spreads NumPy's cost per call


class Loader:
    """Iterating gives one epoch. The order starts over as far as is needed to give all ranks equal shares."""

    def __init__(
        self,
        collator: Collator,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self._collator = collator
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._shuffle = shuffle
        self._rank, self._world_size = _place_in_job(rank, world_size)
        self._epoch = 0
        share = -(-collator.samples // self._world_size)
        self._share = share - share % self._batch_size if drop_last else share
        if not self._share:
            raise InputError(
                f"`drop_last` leaves no batch: split `{collator.split}` has {share} samples for each rank. "
                f"Use a `batch_size` from 1 to {share}."
            )

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and the draws of the next iteration."""
        self._epoch = whole_number("epoch", epoch, 0, LARGEST_SEED)

    def __len__(self) -> int:
        return -(-self._share // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        epoch = self._epoch
        return (
            batch
            for block in self._positions(epoch)
            for batch in self._collator.batches(block, self._batch_size, epoch)
        )

    def _positions(self, epoch: int) -> Iterator[Array]:
        """In blocks of whole batches."""
        size, count = self._batch_size, self._collator.samples
        block = -(-ORDER_BLOCK // size) * size
        for start in range(0, self._share, block):
            turns = np.arange(start, min(start + block, self._share))
            places = (turns * self._world_size + self._rank) % count
            yield shuffled(places, count, self._collator.seed, epoch) if self._shuffle else places


def _place_in_job(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The arguments, else torch.distributed, else RANK and WORLD_SIZE, else a job of one."""
    found_rank: object
    found_size: object
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        found_rank, found_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found_rank, found_size = _from_environment("RANK"), _from_environment("WORLD_SIZE")
    size = whole_number("world_size", next(n for n in (world_size, found_size, 1) if n is not None), 1)
    if rank is None and size == 1 and world_size is not None:
        return 0, 1  # one rank of a job reads the whole split, as for evaluation
    if rank is None and found_rank is None and size > 1:
        raise InputError(f"`world_size` is {size}, but no rank is set, so all ranks would read the same. Pass `rank`.")
    return whole_number("rank", next(n for n in (rank, found_rank, 0) if n is not None), 0, size - 1), size


def _from_environment(name: str) -> int | str | None:
    text = os.environ.get(name) or None
    return int(text) if text and text.isdecimal() else text
