"""From the positions of samples to the request that a kind collates into a batch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from batchmill.cache.windows import Windows
from batchmill.columns.arrays import Array, Columns
from batchmill.columns.padding import in_batches
from batchmill.errors import log
from batchmill.loading.arguments import augment_settings, chosen_windows, whole_number
from batchmill.loading.blocks import Blocks, blocks_of, largest_link
from batchmill.loading.device_tables import DeviceTables
from batchmill.loading.lengths import KnownLengths
from batchmill.loading.order import Order
from batchmill.loading.permutation import divide_up
from batchmill.loading.served import Batch, BatchJobs, ServedContents
from batchmill.loading.shared_jobs import deferred
from batchmill.loading.state import BLOCKS, LARGEST_SEED, State
from batchmill.ops import routes
from batchmill.ops.devices import find_device, send, to_device
from batchmill.ops.draws import Draws
from batchmill.recipe import Settings

__all__ = ["Batch", "Collator", "Request"]

READ_AHEAD_BYTES = 2 << 20  # small rows are gathered for several batches at once, which spreads the cost of a gather
AHEAD_SHARE = 64  # under a tight `disk_budget`, a rank looks ahead by no more than the budget divided by this
GPU_BUDGET = 1 << 30  # the default `device_budget` on a GPU


@dataclass(frozen=True)
class Request:
    """One batch to make. `augment` is the kind's [augment] model, or None when augmentation is off."""

    tables: DeviceTables
    split: str
    positions: Array
    rows: dict[str, Any]  # of the split's own table, as `tables.gather` or `tables.gather_windows` gives them
    augment: Any
    seed: int
    epoch: int
    windows: Windows | None = None  # what the positions count, if not the table's rows

    @property
    def contents(self) -> ServedContents:
        return self.tables.contents

    @property
    def device(self) -> torch.device:
        return self.tables.device

    @property
    def default_augment(self) -> Settings:
        """The recipe's own [augment], whatever the caller asked for."""
        return self.contents.recipe.augment

    @property
    def feed(self) -> DeviceTables:
        """The released name of `tables`, which outside kinds may use."""
        return self.tables

    def draws(self, device: str | None = None) -> Draws:
        """A random stream for each sample, on the batch's device unless another is named. All devices draw alike."""
        positions = send(self.positions, torch.device(device or self.device))
        return Draws.for_samples(self.seed, self.epoch, positions)


class Collator:
    """Makes batches of one split from the positions of their samples. Its settings are checked once, here."""

    windows: Windows | None = None  # released pickles lack it
    _said: frozenset[str] = frozenset()

    def __init__(
        self,
        contents: ServedContents,
        split: str,
        augment: object,
        seed: int,
        device: str | torch.device,
        budget: int | None = 0,
        length: int | None = None,
        separate_documents: bool = False,
    ) -> None:
        device = find_device(device)
        if budget is None:
            budget = GPU_BUDGET if device.type == "cuda" else 0
        self.tables = DeviceTables(contents, device, whole_number("device_budget", budget, 0))
        self.augment = augment_settings(contents.recipe.augment, augment)
        self.windows = chosen_windows(contents, split, length, separate_documents)
        self.samples = self.windows.count if self.windows else contents.split(split).samples
        self.split = split
        self.seed = whole_number("seed", seed, 0, LARGEST_SEED)
        if self.augment:
            contents.kind.check_augment(contents, split, self.augment)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("blocks", "_known_lengths")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "feed" in state:  # its name in released pickles; see api/released_names.py
            state["tables"] = state.pop("feed")
        vars(self).update(state)

    @property
    def contents(self) -> ServedContents:
        return self.tables.contents

    @cached_property
    def blocks(self) -> Blocks:
        return blocks_of(self.contents, self.split, self.windows)

    def order(self, state: State) -> Order:
        """The order of the state's epoch, for any `shuffle`. A `Supply` should be told how far it has been served."""
        lengths = partial(self._known_lengths.at, look_up=self.lengths) if state.shuffle is True else self.lengths
        return Order(self.samples, state, lengths, self.blocks if state.shuffle == BLOCKS else None)

    @cached_property
    def _known_lengths(self) -> KnownLengths:
        return KnownLengths(self.samples)

    @property
    def large_tables(self) -> list[str]:
        """The split's own table, and the one that holds its images or the like."""
        link = largest_link(self.contents, self.split)
        return [self.split, link.table] if link else [self.split]

    @cached_property
    def most_ahead(self) -> int | None:
        """How many samples may be read at once, if parts must be evicted to make room for theirs."""
        files = self.contents.remote_files
        if not files or files.tight_room is None:
            return None
        return max(files.tight_room * self.samples // (AHEAD_SHARE * self.contents.bytes_of(self.split)), 1)

    def limit_ahead(self, samples: int) -> int:
        return min(samples, self.most_ahead or samples)

    def read_at_random(self) -> None:
        """From now on, serve the `large_tables` without waiting for their parts to be hashed."""
        self.tables.contents = self.contents.at_random(self.large_tables)

    def read_checked(self) -> None:
        self.tables.contents = self.contents.checked()

    def say_once(self, warning: str) -> None:
        if warning not in self._said:
            self._said |= {warning}
            log.warning("%s", warning)

    @property
    def has_draws(self) -> bool:
        """Whether the epoch can change a sample."""
        return bool(self.augment and dict(self.augment))  # a kind without augmentation has a model without fields

    @property
    def has_lengths(self) -> bool:
        """Whether there is anything to bucket by."""
        first_sample = np.zeros(1, np.int64)
        return self.lengths(first_sample) is not None

    def __call__(self, positions: Array, epoch: int) -> Batch:
        """These samples as one batch."""
        epoch = whole_number("epoch", epoch, 0, LARGEST_SEED)
        (job,) = self.jobs(positions, len(positions), epoch)
        return job()

    def lengths(self, positions: Array) -> Array | None:
        """What to bucket by, if the split's batches vary in width."""
        return self.contents.kind.lengths(self.contents, self.split, positions)

    def jobs(self, positions: Array, size: int, epoch: int, in_threads: bool = False) -> BatchJobs:
        """The positions cut into batches of `size`, with a job that makes each. `in_threads` has them gather too."""
        seed = self.seed  # a state that is loaded later must not change these jobs
        if self.tables.resident(self.split):
            for start in range(0, len(positions), size):
                yield partial(self.batch, seed, epoch, positions[start : start + size])
            return
        table = self.contents.table(self.split)
        batches_in_block = max(self.limit_ahead(READ_AHEAD_BYTES * self.samples // table.nbytes) // size, 1)
        block_size = size * batches_in_block
        for start in range(0, len(positions), block_size):
            block = positions[start : start + block_size]
            jobs = self._block_jobs(block, size, seed, epoch)
            yield from deferred(jobs, divide_up(len(block), size)) if in_threads else jobs

    def stored_rows(self, positions: Array) -> Columns:
        """A copy on the host."""
        table = self.contents.table(self.split)
        return self.windows.take(table, positions) if self.windows else table.take(positions, self.contents.kind.padded)

    def compiled_jobs(self, request: Request, columns: Columns, size: int) -> BatchJobs | None:
        """The kind's, where they can serve."""
        if routes.is_compiled(self.tables.device) and not self.contents.table(self.split).carried:
            return self.contents.kind.compiled_jobs(request, columns, size)
        return None

    def batch(self, seed: int, epoch: int, positions: Array, columns: Columns | None = None) -> Batch:
        """`columns` are the batch's rows on the host, if they are gathered already."""
        tables = self.tables
        rows = self._gather(positions) if columns is None else to_device(columns, tables.device)
        return self.answer(Request(tables, self.split, positions, rows, self.augment, seed, epoch, self.windows))

    def answer(self, request: Request) -> Batch:
        """Carried columns are taken out of the request's rows, and pass the kind by."""
        names = self.contents.table(self.split).carried
        carried = {key: _widened(request.rows.pop(name)) for name, key in names.items()}
        batch = self._collate(request)
        return batch | carried if carried else batch

    def _block_jobs(self, block: Array, size: int, seed: int, epoch: int) -> BatchJobs:
        """Several batches whose rows are gathered together."""
        gathered = self.stored_rows(block)
        request = Request(self.tables, self.split, block, {}, self.augment, seed, epoch, self.windows)
        if jobs := self.compiled_jobs(request, gathered, size):
            yield from jobs
            return
        for number, columns in enumerate(in_batches(gathered, len(block), size, self.contents.kind.padded)):
            yield partial(self.batch, seed, epoch, block[number * size : (number + 1) * size], columns)

    def _gather(self, positions: Array) -> dict[str, Any]:
        if self.windows:
            return self.tables.gather_windows(self.split, self.windows, positions)
        return self.tables.gather(self.split, positions)

    def _collate(self, request: Request) -> Batch:
        if not (torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
            return self.contents.kind.collate(request)
        # Autocast belongs to this thread alone, so with it a batch would depend on `threads`.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return self.contents.kind.collate(request)


def _widened(values: torch.Tensor | list[str]) -> torch.Tensor | list[str]:
    if isinstance(values, list):
        return values
    return values.clone() if values.is_floating_point() else values.to(torch.int64, copy=True)
