"""A mix for torch's `DataLoader`. An item refers to a place of the epoch."""

from typing import cast

from batchmill.loading.dataset import Dataset, skip_hashing_beyond_memory
from batchmill.loading.mixing.split import MixedSplit
from batchmill.loading.request import Collator


class MixedDataset(Dataset):
    def __init__(self, split: MixedSplit) -> None:
        self._split = split
        # Of its collator, a dataset needs only `samples` and the call that makes a batch.
        super().__init__(cast(Collator, split), draws=split.varies(split.first_state))

    def _prepare_reading(self) -> None:
        for collator in self._split.collator.collators:
            skip_hashing_beyond_memory(collator)
