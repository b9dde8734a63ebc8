"""An epoch's samples, dealt to ranks in turn and cut into batches."""

from collections.abc import Iterator, Mapping
from itertools import chain, tee
from typing import Any

import numpy as np

from batchmill.cache.columns import Array
from batchmill.errors import InputError
from batchmill.loading.arguments import flag, whole_number
from batchmill.loading.order import Order
from batchmill.loading.prefetch import made
from batchmill.loading.ranks import place_in_job
from batchmill.loading.request import Batch, Collator
from batchmill.loading.state import LARGEST_SEED, State, checked_state

ORDER_BLOCK = 16_384  # places permuted at a time, which spreads NumPy's cost per call
GPU_THREADS, MAX_THREADS = 2, 256


class Loader:
    """Iterating gives one epoch from its start, or once from where `load_state_dict` says."""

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
        usual_threads = GPU_THREADS * (collator.feed.device.type == "cuda")
        self._threads = usual_threads if threads is None else whole_number("threads", threads, 0, MAX_THREADS)
        self._step = self._batch_size * self._world_size
        self._start = State(
            digest=collator.feed.contents.manifest.digest,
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

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and the draws of the next iteration. The epoch of a loaded state keeps its place."""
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

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return -(-self._served(0) // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        if not self._resumes:
            self._start_over(self._start.epoch)
        return self._batches(self._run)

    def _start_over(self, epoch: int) -> None:
        changes = {"epoch": epoch, "cursor": 0, "bucket": self._step * bool(self._start.bucket)}
        self._start = self._start.model_copy(update=changes)
        self._run, self._resumes = _Run(self._start), False

    def _batches(self, run: "_Run") -> Iterator[Batch]:
        # Only now, as some trainers make an iterator that they never use.
        self._resumes = self._resumes and run is not self._run
        size, count = self._batch_size, self._collator.samples
        for_jobs, for_caller = tee(self._blocks(run.start))
        jobs = chain.from_iterable(self._collator.jobs(block, size, run.start.epoch) for block in for_jobs)
        positions = (block[first : first + size] for block in for_caller for first in range(0, len(block), size))
        for batch in made(jobs, self._threads, self._collator.feed.device):
            run.positions, run.cursor = next(positions), min(run.cursor + self._step, count)
            yield batch
        run.cursor = count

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
