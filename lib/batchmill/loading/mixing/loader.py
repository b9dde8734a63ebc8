"""The loader of a mix. Its places and its cursor are those of `Loader`, and each place holds a sample of any source."""

from collections.abc import Iterator, Mapping
from itertools import chain, tee
from typing import Any

import numpy as np

from batchmill.errors import InputError
from batchmill.loading.dealing import DealingLoader, Rest
from batchmill.loading.loader import ORDER_BLOCK
from batchmill.loading.mixing import course
from batchmill.loading.mixing.collation import Picks
from batchmill.loading.mixing.order import MixedOrder
from batchmill.loading.mixing.split import MixedSplit
from batchmill.loading.mixing.state import MixState, checked_state
from batchmill.loading.mixing.supplies import Supplies
from batchmill.loading.permutation import divide_up
from batchmill.loading.ranks import PlaceInJob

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

        self._run = _Run(split.first_state.model_copy(update={"bucket": self._bucket_size(bucket, first)}))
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

    def _rest(self, run: "_Run", start: MixState) -> Rest:
        collator, size = self._split.collator, self._batch_size
        order = MixedOrder(start, collator)
        job = PlaceInJob(self._rank, self._world_size)
        supplies = Supplies(collator.collators, order, start.cursor, job, self._split.source_window)
        source_cursors = self._source_cursors(order, start.cursor)
        ahead = self._places_at_once(start)
        places = self._own_places(start.cursor, order.places, first_size=ahead, size=ahead)

        for_jobs, for_caller = tee(map(order.at, places))
        jobs = chain.from_iterable(collator.jobs(block, size, start.seed, self._threads > 0) for block in for_jobs)
        rows = ((block, slice(first, first + size)) for block in for_caller for first in range(0, len(block), size))

        def advance(_cursor: int, is_last: bool) -> None:
            if not is_last:
                supplies.advance(next(source_cursors))

        def note_samples() -> None:
            run.block, run.rows = next(rows)

        varies = self._split.varies(start)
        return Rest(order.places, varies, jobs, collator.first.tables.device, supplies, advance, note_samples)

    def _at_cursor(self, start: MixState, cursor: int) -> MixState:
        return course.at_place(start, cursor)

    def _source_cursors(self, order: MixedOrder, cursor: int) -> Iterator[list[int]]:
        """After each step from the cursor on."""
        for first in range(cursor, order.places, STEPS_AT_ONCE * self._step):
            stop = min(first + STEPS_AT_ONCE * self._step, order.places)
            yield from order.served_before(np.arange(first, stop, self._step) + self._step).tolist()

    def _places_at_once(self, start: MixState) -> int:
        wanted = ORDER_BLOCK * min(len(start.sources), MOST_BLOCKS)  # each source's order has its own cost per call
        if start.bucket:  # which reads rows
            return min(own.limit_ahead(wanted) for own in self._split.collator.collators)
        return wanted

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
