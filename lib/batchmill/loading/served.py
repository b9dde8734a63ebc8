"""What loading needs from the layers above it. `Kind` and `KindContents` provide it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.recipe import Recipe

Batch = dict[str, Any]  # tensors, and lists of strings
BatchJobs = Iterator[Callable[[], Batch]]  # each makes one batch, in any thread


@dataclass(frozen=True)
class Link:
    """Where a split's samples keep their bulk, such as their images, if not in the split's own table."""

    table: str
    holder: str  # a table with a row for each sample
    column: str  # of the holder: the sample's row in `table`. Of several rows, the first counts


class Collation(Protocol):
    """The members of a kind that make batches. `Kind` explains each, and gives `request` its type."""

    padded: bool

    def collate(self, request: Any) -> Batch: ...

    def compiled_jobs(self, request: Any, columns: Columns, batch_size: int) -> BatchJobs | None: ...

    def check_augment(self, contents: Contents, split: str, augment: Any) -> None: ...

    def mixing(self, contents: Contents) -> Any: ...

    def lengths(self, contents: Contents, split: str, positions: Array) -> Array | None: ...

    def link(self, contents: Contents, split: str) -> Link | None: ...


class ServedContents(Contents, ABC):
    """Contents that know how their rows become batches."""

    @property
    @abstractmethod
    def kind(self) -> Collation: ...

    @property
    @abstractmethod
    def recipe(self) -> Recipe: ...
