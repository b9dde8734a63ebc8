"""What a kind's collation is given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from batchmill.cache.columns import Array
from batchmill.cache.padding import in_batches
from batchmill.loading.arguments import augment_settings, whole_number
from batchmill.ops.devices import find_device, to_device
from batchmill.ops.draws import Draws

if TYPE_CHECKING:
    from batchmill.cache.reader import Contents

Batch = dict[str, Any]
LARGEST_SEED = 2**64 - 1
READ_AHEAD_BYTES = 1 << 20  # small rows are gathered for several batches at once, which spreads the cost of a gather


@dataclass(frozen=True)
class Request:
    """One batch to make. `augment` is the kind's [augment] model, or None when augmentation is off."""

    contents: Contents
    split: str
    positions: Array
    rows: dict[str, Any]  # of the split's own table, as `gather` gives them
    augment: Any
    seed: int
    epoch: int
    device: torch.device

    def gather(self, table: str, rows: Array) -> dict[str, Any]:
        """A copy of these rows on the device, still narrow."""
        padded = self.contents.kind.padded
        columns = self.contents.table(table).take(rows, padded)
        return to_device(next(in_batches(columns, len(rows), len(rows), padded)), self.device)

    def draws(self, device: str | None = None) -> Draws:
        """On the batch's device, unless another is named. They are the same on any."""
        return Draws.for_samples(self.seed, self.epoch, torch.from_numpy(self.positions).to(device or self.device))


class Collator:
    """Positions to batches of one split. Its settings are checked once, here."""

    def __init__(self, contents: Contents, split: str, augment: object, seed: int, device: str | torch.device) -> None:
        self._contents = contents
        self._augment = augment_settings(contents.recipe.augment, augment)
        self._device = find_device(device)
        self.samples = contents.split(split).samples
        self.split = split
        self.seed = whole_number("seed", seed, 0, LARGEST_SEED)
        if self._augment and contents.kind.check_augment:
            contents.kind.check_augment(contents, split, self._augment)

    def __call__(self, positions: Array, epoch: int) -> Batch:
        return next(self.batches(positions, len(positions), whole_number("epoch", epoch, 0, LARGEST_SEED)))

    def batches(self, positions: Array, size: int, epoch: int) -> Iterator[Batch]:
        contents, device = self._contents, self._device
        table, collate, padded = contents.table(self.split), contents.kind.collate, contents.kind.padded
        step = size * max(READ_AHEAD_BYTES * len(table) // (table.nbytes * size), 1)
        for block in (positions[start : start + step] for start in range(0, len(positions), step)):
            for number, columns in enumerate(in_batches(table.take(block, padded), len(block), size, padded)):
                chosen, rows = block[number * size : (number + 1) * size], to_device(columns, device)
                yield collate(Request(contents, self.split, chosen, rows, self._augment, self.seed, epoch, device))
