"""What loading needs from the layers above it. `Kind` and `KindContents` provide it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.recipe import Recipe

Batch = dict[str, Any]  # tensors, and lists of strings
BatchJobs = Iterator[Callable[[], Batch]]  # each makes one batch, in any thread


class Collation(Protocol):
    """The members of a kind that make batches. `Kind` explains each, and gives `request` its type."""

    padded: bool

    def collate(self, request: Any) -> Batch: ...

    def in_bulk(self, request: Any, batch_size: int) -> BatchJobs | None: ...

    def check_augment(self, contents: Contents, split: str, augment: Any) -> None: ...

    def mixing(self, contents: Contents) -> Any: ...

    def lengths(self, contents: Contents, split: str, positions: Array) -> Array | None: ...


class ServedContents(Contents, ABC):
    """Contents that know how their rows become batches."""

    @property
    @abstractmethod
    def kind(self) -> Collation: ...

    @property
    @abstractmethod
    def recipe(self) -> Recipe: ...
