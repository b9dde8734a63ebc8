"""Epochs for the adapters, whose training scripts may never call `set_epoch`."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class HasEpochs(Protocol):
    def set_epoch(self, epoch: int) -> None: ...


class Epochs:
    """Each pass over these loaders is the next epoch, until the script chooses one itself."""

    def __init__(self, *loaders: HasEpochs) -> None:
        self._loaders = loaders
        self._next: int | None = 0

    def set_epoch(self, epoch: int) -> None:
        for loader in self._loaders:
            loader.set_epoch(epoch)
        self._next = None

    def go_on_from(self, epoch: int) -> None:
        """For a resumed run: the next pass is this epoch, unless the script has chosen one itself."""
        if self._next is not None:
            self._next = epoch

    def one_pass(self, batches: Iterator[Item]) -> Iterator[Item]:
        """`batches` come from the loaders, and have not started. A pass that gives no batch uses no epoch."""
        if self._next is not None:
            for loader in self._loaders:
                loader.set_epoch(self._next)
            self._next += 1
        yield from batches
