"""What the loaders of a cache and of a mix share: their settings, their epochs, each rank's places, and the loop."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, log
from batchmill.loading.arguments import flag, whole_number
from batchmill.loading.permutation import divide_up
from batchmill.loading.prefetch import run_ahead
from batchmill.loading.ranks import group_size, place_in_job
from batchmill.loading.request import Collator
from batchmill.loading.sampler import SamplerStandIn
from batchmill.loading.served import Batch, BatchJobs
from batchmill.loading.state import LARGEST_SEED

LARGEST_BATCH_SIZE = 2**31 - 1
GPU_THREADS = 2  # the default on a GPU; on a CPU it is none
MAX_THREADS = 256


class _AnyRun(Protocol):
    start: Any  # the state at which an iteration starts
    cursor: int


class _AnySupply(Protocol):
    """`Supply` explains each."""

    def finish(self) -> None: ...

    def explain(self, error: Exception) -> None: ...

    def close(self) -> None: ...


Run = TypeVar("Run", bound=_AnyRun)


@dataclass(frozen=True)
class Rest:
    """What is left of an epoch for this rank."""

    places: int  # of the whole epoch
    varies: bool  # whether another epoch would differ
    jobs: BatchJobs
    device: torch.device
    supply: _AnySupply
    # Both are called before each batch is handed out.
    advance: Callable[[int, bool], None]  # tells the supply the next cursor, and whether the batch is the last
    note_samples: Callable[[], None]  # in the run


class DealingLoader(ABC, Generic[Run]):
    """Iterating gives one epoch from its start. After `load_state_dict`, the next loop starts where the state says."""

    # Released pickles hold the instance attributes, so those keep their names. They lack some, hence the defaults.
    _run: Run
    _resumes = False  # whether the run starts at a loaded state that no iteration has used yet
    _iterators = 0  # how many were made
    _finished_epochs: frozenset[int] = frozenset()
    _warned_of_repeat = False
    _assumes_no_group = False

    def __init__(
        self,
        batch_size: int,
        drop_last: bool,
        pad: bool,
        rank: int | None,
        world_size: int | None,
        threads: int | None,
        device: torch.device,
    ) -> None:
        self._batch_size = whole_number("batch_size", batch_size, 1, LARGEST_BATCH_SIZE)
        self._drop_last = flag("drop_last", drop_last)
        self._pad = flag("pad", pad)
        self._rank, self._world_size = place_in_job(rank, world_size)
        self._assumes_no_group = world_size is None and self._world_size == 1
        if threads is None:
            threads = GPU_THREADS if device.type == "cuda" else 0
        self._threads = whole_number("threads", threads, 0, MAX_THREADS)
        self._step = self._batch_size * self._world_size  # how far one batch of every rank moves the cursor

    def __iter__(self) -> Iterator[Batch]:
        if not self._resumes:
            self._start_over(self._run.start.epoch)
        self._iterators += 1
        return self._iteration(self._run, self._iterators)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and the draws, before an iteration's first batch.

        After `load_state_dict`, setting the state's own epoch keeps the state's place in it.
        """
        epoch = whole_number("epoch", epoch, 0, LARGEST_SEED)
        if not self._resumes or epoch != self._run.start.epoch:
            self._start_over(epoch)
            self._resumes = False

    @property
    def sampler(self) -> SamplerStandIn:
        """Lightning sets the epoch through it."""
        return SamplerStandIn(self.set_epoch, self._batch_size)

    @property
    def batch_sampler(self) -> SamplerStandIn:
        """Lightning expects it of whatever has a `sampler`."""
        return self.sampler

    @property
    @abstractmethod
    def _title(self) -> str:
        """What a warning calls the loader."""

    @abstractmethod
    def _start_over(self, epoch: int) -> None:
        """Make a new `_run`, from the start of this epoch."""

    @abstractmethod
    def _rest(self, run: Run, start: Any) -> Rest: ...

    @abstractmethod
    def _at_cursor(self, start: Any, cursor: int) -> Any:
        """The state at a later place of its epoch."""

    def _bucket_size(self, bucket: object, collator: Collator) -> int:
        """A state's `bucket`, from the argument of that name."""
        if not flag("bucket", bucket):
            return 0
        if collator.windows:
            raise InputError("`bucket` groups samples by their length, and all windows have the same. Leave it out.")
        return self._step if collator.has_lengths else 0

    def _resume(self) -> None:
        """`_run` now starts at a loaded state."""
        self._resumes = True
        self._finished_epochs = frozenset()  # whoever goes back to a state repeats an epoch on purpose

    def _iteration(self, run: Run, number: int) -> Iterator[Batch]:
        """This body runs only once the first batch is asked for.

        That matters because trainers set the epoch after `iter`, and also make iterators that they never use. So the
        newest iterator takes the run that is current by then, and a loaded state is used up only here.
        """
        if number == self._iterators:
            run = self._run
        if run is self._run:
            self._resumes = False
        self._warn_of_late_group()
        yield from self._batches(run, run.start)

    def _batches(self, run: Run, start: Any) -> Iterator[Batch]:
        rest = self._rest(run, start)
        process = os.getpid()
        cursor = start.cursor
        left = self._samples_to_serve(rest.places - cursor)
        try:
            for batch in run_ahead(rest.jobs, self._threads, rest.device):
                cursor = min(cursor + self._step, rest.places)
                left -= self._batch_size
                rest.advance(cursor, left <= 0)
                if left <= 0:  # after the loop would be too late, since trainers stop at `len`
                    rest.supply.finish()
                    self._finish_epoch(start.epoch, rest.varies)
                run.cursor = cursor
                rest.note_samples()
                yield batch
                if self._threads and os.getpid() != process:
                    # A forked child has none of the threads, so it makes anew what they had begun.
                    yield from self._batches(run, self._at_cursor(start, cursor))
                    return
            run.cursor = rest.places
        except Exception as error:
            rest.supply.explain(error)
            raise
        finally:
            rest.supply.close()

    def _own_places(self, cursor: int, places: int, first_size: int, size: int) -> Iterator[Array]:
        """This rank's places from the cursor on, in blocks. Their sizes are rounded up to whole batches."""
        to_serve = self._samples_to_serve(places - cursor)
        first_size, size = (divide_up(wanted, self._batch_size) * self._batch_size for wanted in (first_size, size))
        bounds = chain([0], range(first_size, to_serve, size), [to_serve] if to_serve else [])
        for first, stop in pairwise(bounds):
            turns = np.arange(first, stop)
            yield (cursor + turns * self._world_size + self._rank) % places  # to even out the ranks, it starts over

    def _finish_epoch(self, epoch: int, varies: bool) -> None:
        if varies and epoch in self._finished_epochs and not self._warned_of_repeat:
            self._warned_of_repeat = True
            log.warning(
                "%s has served epoch %d twice, with the same order and draws; "
                "call `loader.set_epoch` with a new number before each epoch",
                self._title,
                epoch,
            )
        self._finished_epochs |= {epoch}

    def _warn_of_late_group(self) -> None:
        if self._assumes_no_group and group_size() > 1:
            self._assumes_no_group = False
            log.warning(
                "%s was made before the process group, so every rank reads all of it. "
                "Make it later, as in Lightning's `train_dataloader`, or pass `world_size=1` if that is meant.",
                self._title,
            )

    def _samples_to_serve(self, remaining: int) -> int:
        """How many of an epoch's remaining places this rank hands out."""
        if not self._drop_last:
            return self._share_of(self._rank, remaining)
        fewest = self._smallest_share(remaining)
        return fewest - fewest % self._batch_size

    def _share_of(self, rank: int, remaining: int) -> int:
        """With `pad`, all ranks get as many as the first."""
        return max(divide_up(remaining if self._pad else remaining - rank, self._world_size), 0)

    def _smallest_share(self, remaining: int) -> int:
        return self._share_of(self._world_size - 1, remaining)
