"""From samples of several sources to one batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
import torch

from batchmill.columns.arrays import Array, Columns, narrow
from batchmill.columns.padding import in_batches
from batchmill.errors import InputError
from batchmill.loading.device_tables import DeviceTables
from batchmill.loading.mixing.joining import joined_batches, joined_columns
from batchmill.loading.mixing.rules import Mixing
from batchmill.loading.permutation import divide_up
from batchmill.loading.request import READ_AHEAD_BYTES, Collator, Request
from batchmill.loading.served import Batch, BatchJobs, ServedContents
from batchmill.loading.shared_jobs import deferred
from batchmill.ops.devices import send, to_device
from batchmill.ops.draws import Draws
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix

MOST_READ_AHEAD_BYTES = 4 << 20
NEEDS_BY_SOURCE = "Its `mixing` should return `Mixing(by_source=True)`."


@dataclass(frozen=True)
class Picks:
    """Samples of a mix. Each array has an item for each."""

    sources: Array
    positions: Array
    epochs: Array  # of the sample's own cache, which is the number of passes that the source has finished

    @classmethod
    def empty(cls, count: int = 0) -> Picks:
        return cls(*np.empty((3, count), np.int64))

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: slice | Array) -> Picks:
        return Picks(self.sources[rows], self.positions[rows], self.epochs[rows])

    def __setitem__(self, rows: slice | Array, picks: Picks) -> None:
        self.sources[rows], self.positions[rows], self.epochs[rows] = picks.sources, picks.positions, picks.epochs


class Group(NamedTuple):
    value: int
    rows: Array


def groups_of(values: Array) -> list[Group]:
    """Each distinct value, with the ascending indices that have it."""
    lowest = int(values.min())
    if lowest == values.max():
        return [Group(lowest, np.arange(len(values)))]
    order = narrow(values - lowest).argsort(kind="stable")  # for narrow integers, this is a radix sort
    ends = np.flatnonzero(np.diff(values[order])) + 1
    return [Group(int(values[rows[0]]), rows) for rows in np.split(order, ends)]


class MixedCollator:
    """The sources' collators agree in all that shapes a batch, so the first one speaks for them all."""

    def __init__(self, collators: Sequence[Collator]) -> None:
        self.collators = collators
        self.first = collators[0]
        self._mixing: Mixing = self.first.contents.kind.mixing(self.first.contents)

    def __reduce__(self) -> tuple[Any, ...]:
        """A kind's rules may hold functions that no pickle can."""
        return MixedCollator, (self.collators,)

    def __call__(self, picks: Picks, seed: int) -> Batch:
        (job,) = self.jobs(picks, len(picks), seed)
        return job()

    def lengths(self, picks: Picks) -> Array:
        lengths = np.empty(len(picks), np.int64)
        for source, rows in groups_of(picks.sources):
            lengths[rows] = np.asarray(self.collators[source].lengths(picks.positions[rows]))
        return lengths

    def jobs(self, picks: Picks, size: int, seed: int, in_threads: bool = False) -> BatchJobs:
        """The samples cut into batches of `size`, with a job that makes each. `in_threads` has them gather too."""
        if self._mixing.by_source:
            for start in range(0, len(picks), size):
                yield partial(self._by_source, picks[start : start + size], seed)
            return
        block_size = size * self._batches_in_block(size)
        for start in range(0, len(picks), block_size):
            block = picks[start : start + block_size]
            jobs = self._block_jobs(block, size, seed)
            yield from deferred(jobs, divide_up(len(block), size)) if in_threads else jobs

    def _batches_in_block(self, size: int) -> int:
        """A gather from each source has its own cost, so the block grows with their number."""
        sample_bytes = max(own.contents.table(own.split).nbytes / own.samples for own in self.collators)
        block_bytes = min(READ_AHEAD_BYTES * len(self.collators), MOST_READ_AHEAD_BYTES)
        samples = min(own.limit_ahead(int(block_bytes / sample_bytes)) for own in self.collators)
        return max(samples // size, 1)

    def _by_source(self, picks: Picks, seed: int) -> Batch:
        pieces, targets = [], []
        for source, of_source in groups_of(picks.sources):
            for epoch, of_epoch in groups_of(picks.epochs[of_source]):
                rows = of_source[of_epoch]
                pieces.append(self.collators[source].batch(seed, epoch, picks.positions[rows]))
                targets.append(rows)
        return joined_batches(pieces, targets, self._mixing.zero_padded)

    def _block_jobs(self, block: Picks, size: int, seed: int) -> BatchJobs:
        first = self.first
        groups = groups_of(block.sources)
        pieces = [self._gathered(self.collators[source], block.positions[rows]) for source, rows in groups]
        columns = joined_columns(pieces, [rows for _, rows in groups])
        tables = DeviceTables(cast(ServedContents, _WithoutTables(first.contents)), first.tables.device)
        if jobs := first.compiled_jobs(MixedRequest(first, tables, block, {}, seed), columns, size):
            yield from jobs
            return
        for number, own in enumerate(in_batches(columns, len(block), size, first.contents.kind.padded)):
            yield partial(self._batch, tables, seed, block[number * size : (number + 1) * size], own)

    def _gathered(self, collator: Collator, positions: Array) -> Columns:
        columns = collator.stored_rows(positions)
        complete = self._mixing.complete
        return complete(collator.contents, collator.split, positions, columns) if complete else columns

    def _batch(self, tables: DeviceTables, seed: int, picks: Picks, columns: Columns) -> Batch:
        return self.first.answer(MixedRequest(self.first, tables, picks, to_device(columns, tables.device), seed))


class MixedRequest(Request):
    """Each row has the position and the draws that it has in its own cache."""

    _epochs: Array

    def __init__(self, first: Collator, tables: DeviceTables, picks: Picks, rows: dict[str, Any], seed: int) -> None:
        vars(self).update(  # the class is frozen
            tables=tables,
            split=first.split,
            positions=picks.positions,
            rows=rows,
            augment=first.augment,
            seed=seed,
            windows=first.windows,
            _epochs=picks.epochs,
        )

    @property
    def epoch(self) -> NoReturn:
        kind = self.contents.manifest.kind
        raise InputError(f"the kind `{kind}` reads `request.epoch`, which differs by row in a mix. {NEEDS_BY_SOURCE}")

    def draws(self, device: str | None = None) -> Draws:
        epochs = self._epochs.tolist()
        key_by_epoch = {epoch: key_of("draws", self.seed, epoch) for epoch in set(epochs)}
        keys = np.fromiter(map(key_by_epoch.__getitem__, epochs), np.int64, len(epochs))
        return Draws(send(mix(self.positions * GOLDEN_STEP + keys), torch.device(device or self.device)))


class _WithoutTables:
    """What the sources have in common. A lookup in the first one's tables would give other samples' values."""

    def __init__(self, contents: ServedContents) -> None:
        self._contents = contents
        self.manifest = contents.manifest

    def __getattr__(self, name: str) -> Any:
        if name in ("table", "data_of"):
            raise InputError(f"the kind `{self.manifest.kind}` reads its cache's tables to collate. {NEEDS_BY_SOURCE}")
        return getattr(self._contents, name)
