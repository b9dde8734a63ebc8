"""An epoch's samples, dealt to ranks in turn and cut into batches."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain, tee
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, log
from batchmill.loading.arguments import flag, whole_number
from batchmill.loading.order import Order
from batchmill.loading.prefetch import run_ahead
from batchmill.loading.ranks import group_size, place_in_job
from batchmill.loading.request import Batch, Collator
from batchmill.loading.sampler import SamplerStandIn
from batchmill.loading.state import LARGEST_SEED, State, checked_state

ORDER_BLOCK = 16_384  # places permuted at a time, which spreads NumPy's cost per call
GPU_THREADS, MAX_THREADS = 2, 256


class Loader:
    """Iterating gives one epoch from its start, or once from where `load_state_dict` says."""

    # These start on the class, since a released pickle lacks them.
    _iterators = 0
    _finished_epochs: frozenset[int] = frozenset()
    _warned_of_repeat = False
    _assumes_no_group = False

    def __init__(
        self,
        collator: Collator,
        batch_size: int,
        *,
        shuffle: bool,
        drop_last: bool = False,
        pad: bool = True,
        bucket: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        self._collator = collator
        self._batch_size = whole_number("batch_size", batch_size, 1, 2**31 - 1)
        self._drop_last, self._pad = flag("drop_last", drop_last), flag("pad", pad)
        self._rank, self._world_size = place_in_job(rank, world_size)
        self._assumes_no_group = world_size is None and self._world_size == 1
        usual_threads = GPU_THREADS * (collator.tables.device.type == "cuda")
        self._threads = usual_threads if threads is None else whole_number("threads", threads, 0, MAX_THREADS)
        self._step = self._batch_size * self._world_size
        self._start = State(
            digest=collator.contents.manifest.digest,
            split=collator.split,
            seed=collator.seed,
            shuffle=flag("shuffle", shuffle),
            bucket=self._step * (flag("bucket", bucket) and collator.lengths(np.zeros(1, np.int64)) is not None),
        )
        self._run = _Run(self._start)
        self._resumes = False
        # The last rank has the fewest, and all ranks should fail alike.
        if self._drop_last and (fewest := self._share(0, self._world_size - 1)) < self._batch_size:
            advice = f"Use a `batch_size` from 1 to {fewest}." if fewest else "Use fewer ranks, or `pad=True`."
            raise InputError(
                f"`drop_last` leaves no batch: split `{collator.split}` has {fewest} samples for a rank. {advice}"
            )

    @property
    def positions(self) -> list[int]:
        """In the split, of the samples in the batch last handed out."""
        positions: list[int] = self._run.positions.tolist()
        return positions

    @property
    def sampler(self) -> SamplerStandIn:
        """Lightning sets the epoch through it."""
        return SamplerStandIn(self.set_epoch, self._batch_size)

    @property
    def batch_sampler(self) -> SamplerStandIn:
        """Lightning expects it of whatever has a `sampler`."""
        return self.sampler

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and the draws, before an iteration's first batch. A loaded state's epoch keeps its place."""
        epoch = whole_number("epoch", epoch, 0, LARGEST_SEED)
        if not self._resumes or epoch != self._start.epoch:
            self._start_over(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON. It counts the batches handed out, and not those made ahead."""
        return self._run.start.model_dump() | {"cursor": self._run.cursor}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take its seed, shuffling and bucketing too, and go on from there in the next iteration."""
        self._start = checked_state(state, self._start, self._collator.samples)
        self._collator.seed, self._run, self._resumes = self._start.seed, _Run(self._start), True
        self._finished_epochs = frozenset()  # going back to a state is no oversight

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return -(-self._served(0) // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        if not self._resumes:
            self._start_over(self._start.epoch)
        self._iterators += 1
        return self._iteration(self._run, self._iterators)

    def _start_over(self, epoch: int) -> None:
        changes = {"epoch": epoch, "cursor": 0, "bucket": self._step * bool(self._start.bucket)}
        self._start = self._start.model_copy(update=changes)
        self._run, self._resumes = _Run(self._start), False

    def _iteration(self, run: "_Run", number: int) -> Iterator[Batch]:
        """This starts at the first batch: trainers set the epoch after `iter`, and make iterators that they drop."""
        if number == self._iterators:
            run = self._run
        self._resumes = self._resumes and run is not self._run
        self._check_group()
        yield from self._batches(run, run.start)

    def _batches(self, run: "_Run", start: State) -> Iterator[Batch]:
        size, count, process = self._batch_size, self._collator.samples, os.getpid()
        cursor, left = start.cursor, self._served(start.cursor)
        for_jobs, for_caller = tee(self._blocks(start))
        jobs = chain.from_iterable(self._collator.jobs(block, size, start.epoch) for block in for_jobs)
        positions = (block[first : first + size] for block in for_caller for first in range(0, len(block), size))
        for batch in run_ahead(jobs, self._threads, self._collator.tables.device):
            cursor, left = min(cursor + self._step, count), left - size
            run.positions, run.cursor = next(positions), cursor
            if left <= 0:  # and not after the loop, since trainers stop at `len`
                self._finish(start)
            yield batch
            if self._threads and os.getpid() != process:
                # A forked child has none of the threads, so it makes anew what they had begun.
                yield from self._batches(run, start.model_copy(update={"cursor": cursor}))
                return
        run.cursor = count

    def _finish(self, start: State) -> None:
        is_random = start.shuffle or self._collator.has_draws
        if is_random and start.epoch in self._finished_epochs and not self._warned_of_repeat:
            self._warned_of_repeat = True
            log.warning(
                "the loader of split `%s` has served epoch %d twice, with the same order and draws; "
                "call `loader.set_epoch` with a new number before each epoch",
                start.split,
                start.epoch,
            )
        self._finished_epochs |= {start.epoch}

    def _check_group(self) -> None:
        if self._assumes_no_group and group_size() > 1:
            self._assumes_no_group = False
            log.warning(
                "the loader of split `%s` was made before the process group, so every rank reads all of it. "
                "Make it later, as in Lightning's `train_dataloader`, or pass `world_size=1` if that is meant.",
                self._start.split,
            )

    def _blocks(self, start: State) -> Iterator[Array]:
        """This rank's positions, in blocks of whole batches. To even out the ranks, the order starts over."""
        count, served = self._collator.samples, self._served(start.cursor)
        order, block = Order(count, start, self._collator.lengths), -(-ORDER_BLOCK // self._step) * self._batch_size
        for first in range(0, served, block):
            turns = np.arange(first, min(first + block, served))
            yield order.at((start.cursor + turns * self._world_size + self._rank) % count)

    def _share(self, cursor: int, rank: int) -> int:
        return max(-(-(self._collator.samples - cursor - rank * (not self._pad)) // self._world_size), 0)

    def _served(self, cursor: int) -> int:
        if not self._drop_last:
            return self._share(cursor, self._rank)
        fewest = self._share(cursor, self._world_size - 1)
        return fewest - fewest % self._batch_size


class _Run:
    """How far one iteration has come. An abandoned one keeps its own, and cannot move the loader's state."""

    def __init__(self, start: State) -> None:
        self.start, self.cursor, self.positions = start, start.cursor, np.empty(0, np.int64)
