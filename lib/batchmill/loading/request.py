"""What a kind's collation is given."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from batchmill.cache.columns import Array, Columns
from batchmill.cache.padding import in_batches
from batchmill.loading.arguments import augment_settings, whole_number
from batchmill.loading.feed import Feed
from batchmill.loading.state import LARGEST_SEED
from batchmill.ops import shortcuts
from batchmill.ops.devices import find_device, send, to_device
from batchmill.ops.draws import Draws

if TYPE_CHECKING:
    from batchmill.cache.contents import Contents

Batch = dict[str, Any]
READ_AHEAD_BYTES = 1 << 19  # small rows are gathered for several batches at once, which spreads the cost of a gather
GPU_BUDGET = 1 << 30


@dataclass(frozen=True)
class Request:
    """One batch to make. `augment` is the kind's [augment] model, or None when augmentation is off."""

    feed: Feed
    split: str
    positions: Array
    rows: dict[str, Any]  # of the split's own table, as `feed.gather` gives them
    augment: Any
    seed: int
    epoch: int

    @property
    def contents(self) -> Contents:
        return self.feed.contents

    @property
    def device(self) -> torch.device:
        return self.feed.device

    def draws(self, device: str | None = None) -> Draws:
        """On the batch's device, unless another is named. They are the same on any."""
        return Draws.for_samples(self.seed, self.epoch, send(self.positions, torch.device(device or self.device)))


class Collator:
    """Positions to batches of one split. Its settings are checked once, here."""

    def __init__(
        self,
        contents: Contents,
        split: str,
        augment: object,
        seed: int,
        device: str | torch.device,
        budget: int | None = 0,
    ) -> None:
        found = find_device(device)
        budget = GPU_BUDGET * (found.type == "cuda") if budget is None else whole_number("device_budget", budget, 0)
        self.feed = Feed(contents, found, budget)
        self.augment = augment_settings(contents.recipe.augment, augment)
        self.samples = contents.split(split).samples
        self.split = split
        self.seed = whole_number("seed", seed, 0, LARGEST_SEED)
        if self.augment and contents.kind.check_augment:
            contents.kind.check_augment(contents, split, self.augment)

    @property
    def has_draws(self) -> bool:
        """Whether the epoch can change a sample."""
        return bool(self.augment and dict(self.augment))

    def __call__(self, positions: Array, epoch: int) -> Batch:
        return next(self.jobs(positions, len(positions), whole_number("epoch", epoch, 0, LARGEST_SEED)))()

    def lengths(self, positions: Array) -> Array | None:
        """What to bucket by, if the split's batches vary in width."""
        lengths = self.feed.contents.kind.lengths
        return lengths(self.feed.contents, self.split, positions) if lengths else None

    def jobs(self, positions: Array, size: int, epoch: int) -> Iterator[Callable[[], Batch]]:
        """Each makes one batch, in any thread."""
        contents, seed, job = self.feed.contents, self.seed, partial(self._batch, self.seed, epoch)
        if self.feed.resident(self.split):
            yield from (partial(job, positions[at : at + size], None) for at in range(0, len(positions), size))
            return
        table, padded = contents.table(self.split), contents.kind.padded
        in_bulk = contents.kind.in_bulk if shortcuts.numpy_serves(self.feed.device) else None
        step = size * max(READ_AHEAD_BYTES * len(table) // (table.nbytes * size), 1)
        for block in (positions[start : start + step] for start in range(0, len(positions), step)):
            if in_bulk and (
                jobs := in_bulk(Request(self.feed, self.split, block, {}, self.augment, seed, epoch), size)
            ):
                yield from jobs
                continue
            for number, columns in enumerate(in_batches(table.take(block, padded), len(block), size, padded)):
                yield partial(job, block[number * size : (number + 1) * size], columns)

    def _batch(self, seed: int, epoch: int, positions: Array, columns: Columns | None) -> Batch:
        feed = self.feed
        rows = feed.gather(self.split, positions) if columns is None else to_device(columns, feed.device)
        request = Request(feed, self.split, positions, rows, self.augment, seed, epoch)
        if not (torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
            return feed.contents.kind.collate(request)
        # Autocast belongs to this thread alone, so with it a batch would depend on `threads`.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return feed.contents.kind.collate(request)
