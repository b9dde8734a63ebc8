"""A split for torch's `DataLoader`, and so for trainers. An item only names its sample, and batches are made whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from batchmill.errors import InputError, log
from batchmill.loading.arguments import whole_number
from batchmill.loading.request import Batch, Collator

_EPOCH, _FIRST_POSITION = range(2)
_UNSEEN, _UNWATCHED = -1, -2


class Sample:
    """It knows its dataset, since the Transformers `Trainer` has one collator for training and evaluation."""

    __slots__ = ("dataset", "position")

    def __init__(self, dataset: Dataset, position: int) -> None:
        self.dataset, self.position = dataset, position


class Dataset(torch.utils.data.Dataset[Sample]):
    def __init__(self, collator: Collator, draws: bool) -> None:
        self._collator = collator
        # Shared, so that `set_epoch` reaches workers that persist.
        self._shared = torch.tensor([0, _UNSEEN if draws else _UNWATCHED], device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()

    def __len__(self) -> int:
        return self._collator.samples

    def __getitem__(self, position: int) -> Sample:
        return Sample(self, range(len(self))[position])

    def set_epoch(self, epoch: int) -> None:
        """Choose the draws. Call it before each epoch's iteration starts."""
        self._shared.numpy()[:] = whole_number("epoch", epoch, 0, 2**63 - 1), _UNWATCHED

    @staticmethod
    def collate(samples: Sequence[Sample], **_: Any) -> Batch:
        """The batch of these items. It is also what a `DataLoader` without `collate_fn` does."""
        owners = {sample.dataset if isinstance(sample, Sample) else None for sample in samples}
        if len(owners) != 1 or (dataset := owners.pop()) is None:
            raise InputError("a batch should be one or more items of the same `cache.dataset`")
        return dataset._batch(np.array([sample.position for sample in samples]))

    def _batch(self, positions: Any) -> Batch:
        shared = self._shared.numpy()
        if (first := shared[_FIRST_POSITION]) == _UNSEEN:
            shared[_FIRST_POSITION] = positions[0]
        elif first in positions:
            shared[_FIRST_POSITION] = _UNWATCHED
            log.warning("a sample came again with the same draws; call `dataset.set_epoch` before each epoch")
        return self._collator(positions, int(shared[_EPOCH]))


default_collate_fn_map[Sample] = Dataset.collate
