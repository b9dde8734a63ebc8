"""How a kind describes its build: stages of shards, and what the cache takes from their results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from batchmill.cache.manifest import Source, StepCount
    from batchmill.pipeline.store import Blob, Receipt

Step = Literal["index", "tokenize", "vocab", "adjacency", "features", "batch"]

# A module-level function with its keyword arguments. It is called with an `Output`, and returns its facts.
# Its key is a hash of those arguments, so a shard cannot use a setting or a file that its key leaves out.
Shard = partial[Any]
Results = Mapping[str, Sequence["Receipt"]]  # by stage name, in shard order
Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Aside(Generic[Value]):
    """An argument that stays out of the key. It may shape a shard's messages, but never its result."""

    value: Value


def shard(stable_id: str) -> Callable[[Function], Function]:
    """Give a shard's function the id that its keys use, so that it can move or be renamed without a rebuild.

    An id never changes. Many look like paths of modules that are gone, and are only names.
    """

    def mark(function: Function) -> Function:
        function.__dict__["shard_id"] = stable_id
        return function

    return mark


def shard_id(function: Callable[..., Any]) -> str:
    """A function without a `@shard` mark goes by its module and name."""
    return getattr(function, "shard_id", f"{function.__module__}.{function.__qualname__}")


@dataclass(frozen=True)
class Stage:
    """One step applied in one recipe.

    `shards` lists its shards, given the results of the stages in `needs`. Once they are done, `check` is given those
    results and the stage's own, and may refuse the build.
    """

    name: str
    step: Step
    shards: Callable[[Results], Iterable[Shard]]
    needs: Sequence[str] = ()
    version: int = 1  # raise it whenever the same arguments would give another result
    libraries: Sequence[str] = ()  # packages whose version shapes the result
    check: Callable[[Results], None] | None = None
    expected_bytes: Callable[[Shard], int] | None = None  # for large results, to check the disk's room first
    on_gpu: bool = False  # its shards get the build's device as `out.device`; those of the `batch` step always do


@dataclass(frozen=True)
class LocatedBlob:
    """A part of origins or rejects, with the files and first lines that its relative numbers start from."""

    blob: Blob
    sources: Sequence[Source]


@dataclass(frozen=True)
class SplitSpec:
    """What to publish about one split."""

    samples: int
    batch_keys: Mapping[str, str]  # each key's dtype and shape without augmentation, such as "int64 [B, 5]"
    origins: Sequence[LocatedBlob]
    rejects: Sequence[LocatedBlob]
    cut: int | None = None  # samples that lost tokens


@dataclass(frozen=True)
class Cleaned:
    """What a split's cleaning has done to its rows."""

    counts: Sequence[StepCount]
    dropped: Sequence[LocatedBlob]


@dataclass(frozen=True)
class CacheSpec:
    """What to publish. The cache's digest covers `info`, `tables` and the sizes of the splits."""

    info: Mapping[str, Any]
    splits: Mapping[str, SplitSpec]
    tables: Mapping[str, Sequence[Blob]]
    files: Mapping[str, Blob] = field(default_factory=dict)
    notes: Sequence[str] = ()
    augment_info: Mapping[str, Any] = field(default_factory=dict)  # shown in `info`, but not in the digest
    frozen: Sequence[Sequence[Blob]] = ()  # by epoch; the engine adds them
    cleaned: Mapping[str, Cleaned] = field(default_factory=dict)  # by split


@dataclass(frozen=True)
class Plan:
    """The whole build of one recipe."""

    stages: Sequence[Stage]  # each after those that it needs
    draft: Callable[[Results], CacheSpec]  # called once all stages are done


# Released names, which outside kinds may use.
Draft, SplitDraft = CacheSpec, SplitSpec
Facts = dict[str, Any]
