"""A split for torch's `DataLoader`, and so for trainers.

`dataset[i]` is a reference to a sample, not its data. `Dataset.collate` reads the data for a whole batch at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, log
from batchmill.loading.arguments import whole_number
from batchmill.loading.disk_fit import require_whole
from batchmill.loading.request import Batch, Collator

_LARGEST_EPOCH = 2**63 - 1  # it is kept as an int64

# The two slots of the tensor that a dataset shares with its workers. To notice a forgotten `set_epoch`, the second
# holds the position of the first sample that was served: if that sample comes again, the draws are being repeated.
_EPOCH = 0
_WATCHED = 1

# What the second slot holds in place of a position.
_NONE_SERVED_YET = -1
_NOT_WATCHING = -2


class Sample:
    """It knows its dataset, since the Transformers `Trainer` has one collator for training and evaluation."""

    __slots__ = ("dataset", "position")

    def __init__(self, dataset: Dataset, position: int) -> None:
        self.dataset = dataset
        self.position = position


class Dataset(torch.utils.data.Dataset[Sample]):
    def __init__(self, collator: Collator, draws: bool) -> None:
        """`draws` says whether the epoch can change a sample."""
        self._collator = collator
        self._prepare_reading()
        watched = _NONE_SERVED_YET if draws else _NOT_WATCHING
        # In shared memory, so that `set_epoch` reaches workers that persist.
        self._shared = torch.tensor([0, watched], device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()
        self._prepare_reading()

    def __len__(self) -> int:
        return self._collator.samples

    def __getitem__(self, position: int) -> Sample:
        # The range counts a negative position from the end, and raises IndexError for one outside.
        return Sample(self, range(len(self))[position])

    def set_epoch(self, epoch: int) -> None:
        """Choose the draws. Call it before each epoch's iteration starts."""
        epoch = whole_number("epoch", epoch, 0, _LARGEST_EPOCH)
        shared = self._shared.numpy()
        shared[_EPOCH] = epoch
        shared[_WATCHED] = _NOT_WATCHING

    @staticmethod
    def collate(samples: Sequence[Sample], **_: Any) -> Batch:
        """The batch of these items. It is also what a `DataLoader` without `collate_fn` does."""
        owners = {sample.dataset if isinstance(sample, Sample) else None for sample in samples}
        dataset = owners.pop() if len(owners) == 1 else None
        if dataset is None:
            raise InputError("a batch should be one or more items of the same `cache.dataset`")
        return dataset._batch(np.array([sample.position for sample in samples]))

    def _prepare_reading(self) -> None:
        skip_hashing_beyond_memory(self._collator)

    def _batch(self, positions: Array) -> Batch:
        shared = self._shared.numpy()
        watched = shared[_WATCHED]
        if watched == _NONE_SERVED_YET:
            shared[_WATCHED] = positions[0]
        elif watched in positions:
            shared[_WATCHED] = _NOT_WATCHING
            log.warning("a sample came again with the same draws; call `dataset.set_epoch` before each epoch")
        return self._collator(positions, int(shared[_EPOCH]))


def skip_hashing_beyond_memory(collator: Collator) -> None:
    """Otherwise each of the first samples would wait for a whole part, whose pages then go unused."""
    if files := collator.contents.remote_files:
        if files.tight_room is not None:
            require_whole(collator, files.tight_room)
    elif not collator.contents.fit_memory(collator.large_tables):
        collator.read_at_random()
        collator.say_once(
            f"split `{collator.split}` is larger than memory, so `cache.dataset` waits for the disk at every "
            'sample, and does not check for damage. `cache.loader` with `shuffle="blocks"` reads ahead and checks.'
        )


default_collate_fn_map[Sample] = Dataset.collate
