"""The loader of a mix. It deals places to ranks, counts its cursor and takes its epoch as `Loader` does."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain, tee
from typing import Any

import numpy as np

from batchmill.errors import InputError
from batchmill.loading.arguments import flag
from batchmill.loading.dealing import DealingLoader
from batchmill.loading.loader import ORDER_BLOCK
from batchmill.loading.mixing import course
from batchmill.loading.mixing.collation import Picks
from batchmill.loading.mixing.order import MixedOrder
from batchmill.loading.mixing.split import MixedSplit
from batchmill.loading.mixing.state import MixState, checked_state
from batchmill.loading.mixing.supplies import Supplies
from batchmill.loading.order import divide_up
from batchmill.loading.prefetch import run_ahead
from batchmill.loading.ranks import PlaceInJob
from batchmill.loading.served import Batch

STEPS_AT_ONCE = 2048
MOST_BLOCKS = 8  # of `ORDER_BLOCK` places, that are worked out at once


class MixedLoader(DealingLoader["_Run"]):
    """In a new epoch, each source goes on from where the epoch before leaves it."""

    def __init__(
        self,
        split: MixedSplit,
        batch_size: int,
        *,
        drop_last: bool,
        pad: bool,
        bucket: bool,
        rank: int | None,
        world_size: int | None,
        threads: int | None,
    ) -> None:
        first = split.collator.first
        self._split = split
        super().__init__(batch_size, drop_last, pad, rank, world_size, threads, first.tables.device)

        if flag("bucket", bucket) and first.windows:
            raise InputError("`bucket` groups samples by their length, and all windows have the same. Leave it out.")
        self._run = _Run(
            split.first_state.model_copy(update={"bucket": self._step if bucket and first.has_lengths else 0})
        )
        if self._drop_last and not len(self):
            fewest = self._smallest_share(course.places_of(split.first_state))
            raise InputError(
                f"`drop_last` leaves no batch: the mix has {fewest} samples for a rank. "
                "Use a smaller `batch_size`, or more `samples`."
            )

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return divide_up(self._samples_to_serve(course.places_of(self._run.start)), self._batch_size)

    @property
    def sources(self) -> list[str]:
        """For each row of the batch that was last handed out, the name of its source."""
        return [self._split.names[source] for source in self._run.picks.sources.tolist()]

    @property
    def positions(self) -> list[int]:
        """For each of those rows, its position in its source's split."""
        positions: list[int] = self._run.picks.positions.tolist()
        return positions

    @property
    def source_epochs(self) -> list[int]:
        """For each of those rows, its source's pass from 0. That is the `epoch` at which `cache.batch` gives it."""
        epochs: list[int] = self._run.picks.epochs.tolist()
        return epochs

    @property
    def passes(self) -> dict[str, float]:
        """How many times each source is gone through in a whole epoch, by all ranks together."""
        whole = self._run.start.whole_epoch
        counts = course.leg_counts(whole, whole.places)
        return {name: counts[name] / size for name, size in self._split.sizes.items()}

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON. It counts the batches handed out, and not those made ahead."""
        return course.at_place(self._run.start, self._run.cursor).model_dump()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The state's seed, shuffling and bucketing replace the loader's. The loader's weights and `samples` stay."""
        split = self._split
        saved = checked_state(state, split.first_state)
        self._run = _Run(course.resumed(saved, split.first_state, split.sizes, split.each_once))
        self._resume()

    def _start_over(self, epoch: int) -> None:
        start = course.at_epoch(self._run.start, epoch)
        self._run = _Run(start.model_copy(update={"bucket": self._step if start.bucket else 0}))

    def _batches(self, run: "_Run", start: MixState) -> Iterator[Batch]:
        collator = self._split.collator
        order = MixedOrder(start, collator)
        job = PlaceInJob(self._rank, self._world_size)
        supplies = Supplies(collator.collators, order, start.cursor, job, self._split.source_window)
        try:
            yield from self._supplied_batches(run, start, order, supplies)
        except Exception as error:
            supplies.explain(error)
            raise
        finally:
            supplies.close()

    def _supplied_batches(self, run: "_Run", start: MixState, order: MixedOrder, supplies: Supplies) -> Iterator[Batch]:
        size, collator = self._batch_size, self._split.collator
        process = os.getpid()
        cursor = start.cursor
        left = self._samples_to_serve(order.places - cursor)
        source_cursors = self._source_cursors(order, cursor)

        for_jobs, for_caller = tee(self._blocks(order, start))
        in_threads = self._threads > 0
        jobs = chain.from_iterable(collator.jobs(block, size, start.seed, in_threads) for block in for_jobs)
        rows = ((block, slice(first, first + size)) for block in for_caller for first in range(0, len(block), size))

        for batch in run_ahead(jobs, self._threads, collator.first.tables.device):
            cursor = min(cursor + self._step, order.places)
            left -= size
            if left > 0:
                supplies.advance(next(source_cursors))
            else:  # after the loop would be too late, since trainers stop at `len`
                supplies.finish()
                self._finish_epoch(start.epoch, self._split.varies(start))
            run.cursor = cursor
            run.block, run.rows = next(rows)
            yield batch
            if in_threads and os.getpid() != process:  # a forked child has none of the threads
                yield from self._batches(run, course.at_place(start, cursor))
                return
        run.cursor = order.places

    def _source_cursors(self, order: MixedOrder, cursor: int) -> Iterator[list[int]]:
        """After each step from the cursor on."""
        for first in range(cursor, order.places, STEPS_AT_ONCE * self._step):
            stop = min(first + STEPS_AT_ONCE * self._step, order.places)
            yield from order.served_before(np.arange(first, stop, self._step) + self._step).tolist()

    def _blocks(self, order: MixedOrder, start: MixState) -> Iterator[Picks]:
        """This rank's samples, in blocks of whole batches."""
        places = order.places
        to_serve = self._samples_to_serve(places - start.cursor)
        # Each source's order has its own cost per call.
        wanted = ORDER_BLOCK * min(len(start.sources), MOST_BLOCKS)
        if start.bucket:  # which reads rows
            wanted = min(own.limit_ahead(wanted) for own in self._split.collator.collators)
        block_size = divide_up(wanted, self._batch_size) * self._batch_size
        for first in range(0, to_serve, block_size):
            turns = np.arange(first, min(first + block_size, to_serve))
            yield order.at((start.cursor + turns * self._world_size + self._rank) % places)

    @property
    def _title(self) -> str:
        return f"the mix's loader of split `{self._run.start.split}`"


class _Run:
    """How far one iteration has come. An abandoned iteration keeps its own, and so cannot move the loader's state."""

    def __init__(self, start: MixState) -> None:
        self.start = start
        self.cursor = start.cursor
        self.block = Picks.empty()
        self.rows = slice(0)  # of the block, in the batch that was last handed out

    @property
    def picks(self) -> Picks:
        return self.block[self.rows]
