"""What the loaders of a cache and of a mix share: their settings, their epochs, and each rank's places."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, Protocol, TypeVar

import torch

from batchmill.errors import log
from batchmill.loading.arguments import flag, whole_number
from batchmill.loading.order import divide_up
from batchmill.loading.ranks import group_size, place_in_job
from batchmill.loading.sampler import SamplerStandIn
from batchmill.loading.served import Batch
from batchmill.loading.state import LARGEST_SEED

LARGEST_BATCH_SIZE = 2**31 - 1
GPU_THREADS = 2  # the default on a GPU; on a CPU it is none
MAX_THREADS = 256


class _AnyRun(Protocol):
    start: Any  # the state at which an iteration starts


Run = TypeVar("Run", bound=_AnyRun)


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
    def _batches(self, run: Run, start: Any) -> Iterator[Batch]: ...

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

    def _finish_epoch(self, epoch: int, varies: bool) -> None:
        """`varies` says whether another epoch would have differed."""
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
