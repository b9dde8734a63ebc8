"""The loader: an epoch's samples, dealt to ranks in turn and cut into batches.

An epoch's order is one list of all samples, the same on every rank. A *place* is an index into that order, and a
*position* is a sample's index in its split. The *cursor* counts the places that all ranks together have handed out.
"""

import os
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise, tee
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import InputError
from batchmill.loading.arguments import flag, shuffle_mode, whole_number
from batchmill.loading.dealing import DealingLoader
from batchmill.loading.order import Order, divide_up
from batchmill.loading.prefetch import run_ahead
from batchmill.loading.request import Batch, Collator
from batchmill.loading.state import (
    BLOCKS,
    DEFAULT_WINDOW,
    LARGEST_WINDOW,
    Shuffle,
    State,
    WindowState,
    checked_state,
)
from batchmill.loading.supply import Supply

ORDER_BLOCK = 16_384  # places permuted at a time, which spreads NumPy's cost per call


class Loader(DealingLoader["_Run"]):
    # Released pickles hold the instance attributes, so those keep their names. They lack this one.
    _window = DEFAULT_WINDOW

    def __init__(
        self,
        collator: Collator,
        batch_size: int,
        *,
        shuffle: Shuffle,
        shuffle_window: int = DEFAULT_WINDOW,
        drop_last: bool = False,
        pad: bool = True,
        bucket: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        self._collator = collator
        super().__init__(batch_size, drop_last, pad, rank, world_size, threads, collator.tables.device)

        shuffle = shuffle_mode(shuffle)
        self._window = whole_number("shuffle_window", shuffle_window, 1, LARGEST_WINDOW)
        buckets = flag("bucket", bucket) and collator.has_lengths
        if bucket and collator.windows:
            raise InputError("`bucket` groups samples by their length, and all windows have the same. Leave it out.")
        self._start = State(  # where the next iteration starts
            digest=collator.contents.manifest.digest,
            split=collator.split,
            seed=collator.seed,
            shuffle=shuffle,
            shuffle_window=self._window if shuffle == BLOCKS else None,
            bucket=self._step if buckets else 0,
        )
        if collator.windows:
            self._start = WindowState(**dict(self._start), length=collator.windows.length)
        self._run = _Run(self._start)
        if self._drop_last:
            self._require_a_full_batch()

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return divide_up(self._samples_to_serve(self._collator.samples), self._batch_size)

    @property
    def positions(self) -> list[int]:
        """The positions in the split of the samples in the batch that was last handed out."""
        positions: list[int] = self._run.positions.tolist()
        return positions

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON. It counts the batches handed out, and not those made ahead."""
        return self._run.start.saved() | {"cursor": self._run.cursor}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from this state in the next iteration. Its seed, shuffling and bucketing replace the loader's."""
        self._start = checked_state(state, self._start, self._collator.samples)
        self._collator.seed = self._start.seed
        self._run = _Run(self._start)
        self._resume()

    def _start_over(self, epoch: int) -> None:
        # A loaded state may have had groups of another size.
        bucket = self._step if self._start.bucket else 0
        self._start = self._start.model_copy(update={"epoch": epoch, "cursor": 0, "bucket": bucket})
        self._run = _Run(self._start)

    def _batches(self, run: "_Run", start: State) -> Iterator[Batch]:
        order = self._collator.order(start)
        supply = Supply(self._collator, order, start.cursor, self._rank, self._world_size, window=self._window)
        try:
            yield from self._supplied_batches(run, order, supply)
        except Exception as error:
            supply.explain(error)
            raise
        finally:
            supply.close()

    def _supplied_batches(self, run: "_Run", order: Order, supply: Supply) -> Iterator[Batch]:
        start = order.state
        size = self._batch_size
        samples = self._collator.samples
        process = os.getpid()
        cursor = start.cursor
        left = self._samples_to_serve(samples - cursor)

        # The jobs run ahead of the caller, so each of the two reads the positions at its own pace.
        for_jobs, for_caller = tee(self._position_blocks(order, cursor))
        in_threads = self._threads > 0
        jobs = chain.from_iterable(self._collator.jobs(block, size, start.epoch, in_threads) for block in for_jobs)
        positions = (block[first : first + size] for block in for_caller for first in range(0, len(block), size))

        for batch in run_ahead(jobs, self._threads, self._collator.tables.device):
            cursor = min(cursor + self._step, samples)
            left -= size
            supply.advance(cursor)
            if left <= 0:  # after the loop would be too late, since trainers stop at `len`
                supply.finish()
                self._finish_epoch(start.epoch, varies=bool(start.shuffle) or self._collator.has_draws)
            run.cursor = cursor
            run.positions = next(positions)
            yield batch
            if in_threads and os.getpid() != process:
                # A forked child has none of the threads, so it makes anew what they had begun.
                yield from self._batches(run, start.model_copy(update={"cursor": cursor}))
                return
        run.cursor = samples

    def _position_blocks(self, order: Order, cursor: int) -> Iterator[Array]:
        """This rank's positions, in blocks of whole batches. The first is one batch, so that it waits for no other."""
        samples = self._collator.samples
        to_serve = self._samples_to_serve(samples - cursor)
        wanted = self._collator.limit_ahead(ORDER_BLOCK) if order.state.bucket else ORDER_BLOCK  # bucketing reads rows
        block_size = divide_up(wanted, self._batch_size) * self._batch_size
        bounds = sorted({0, *range(self._batch_size, to_serve, block_size), to_serve})
        for first, stop in pairwise(bounds):
            turns = np.arange(first, stop)
            places = cursor + turns * self._world_size + self._rank
            yield order.at(places % samples)  # to even out the ranks, the order starts over

    def _require_a_full_batch(self) -> None:
        fewest = self._smallest_share(self._collator.samples)  # and not this rank's share, so that all ranks fail alike
        if fewest < self._batch_size:
            advice = f"Use a `batch_size` from 1 to {fewest}." if fewest else "Use fewer ranks, or `pad=True`."
            split = self._collator.split
            raise InputError(f"`drop_last` leaves no batch: split `{split}` has {fewest} samples for a rank. {advice}")

    @property
    def _title(self) -> str:
        return f"the loader of split `{self._start.split}`"


class _Run:
    """How far one iteration has come. An abandoned iteration keeps its own, and so cannot move the loader's state."""

    def __init__(self, start: State) -> None:
        self.start = start
        self.cursor = start.cursor
        self.positions = np.empty(0, np.int64)  # of the batch that was last handed out
