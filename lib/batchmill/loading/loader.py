"""The loader: an epoch's samples, dealt to ranks in turn and cut into batches.

An epoch's order is one list of all samples, the same on every rank. A *place* is an index into that order, and a
*position* is a sample's index in its split. The *cursor* counts the places that all ranks together have handed out.
"""

from collections.abc import Mapping
from itertools import chain, tee
from typing import Any

import numpy as np

from batchmill.errors import InputError
from batchmill.loading.arguments import shuffle_mode, whole_number
from batchmill.loading.dealing import DealingLoader, Rest
from batchmill.loading.permutation import divide_up
from batchmill.loading.request import Collator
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
        self._start = State(  # where the next iteration starts
            digest=collator.contents.manifest.digest,
            split=collator.split,
            seed=collator.seed,
            shuffle=shuffle,
            shuffle_window=self._window if shuffle == BLOCKS else None,
            bucket=self._bucket_size(bucket, collator),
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

    def _rest(self, run: "_Run", start: State) -> Rest:
        collator, size = self._collator, self._batch_size
        order = collator.order(start)
        supply = Supply(collator, order, start.cursor, self._rank, self._world_size, window=self._window)
        ahead = collator.limit_ahead(ORDER_BLOCK) if start.bucket else ORDER_BLOCK  # bucketing reads rows
        # The first block is one batch, so that it waits for no other.
        places = self._own_places(start.cursor, collator.samples, first_size=size, size=ahead)

        # The jobs run ahead of the caller, so each of the two reads the positions at its own pace.
        for_jobs, for_caller = tee(map(order.at, places))
        jobs = chain.from_iterable(collator.jobs(block, size, start.epoch, self._threads > 0) for block in for_jobs)
        positions = (block[first : first + size] for block in for_caller for first in range(0, len(block), size))

        def advance(cursor: int, _is_last: bool) -> None:
            supply.advance(cursor)

        def note_samples() -> None:
            run.positions = next(positions)

        varies = bool(start.shuffle) or collator.has_draws
        return Rest(collator.samples, varies, jobs, collator.tables.device, supply, advance, note_samples)

    def _at_cursor(self, start: State, cursor: int) -> State:
        return start.model_copy(update={"cursor": cursor})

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
