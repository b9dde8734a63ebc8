"""A stand-in for the data loaders that BEiT-3's engine takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batchmill.api.reader import Cache

__all__ = ["Batches"]


@dataclass(frozen=True)
class _Dataset:
    """What the engine reads of a loader's `dataset`."""

    split: str
    label2ans: list[str]
    samples: int

    def __len__(self) -> int:
        return self.samples


class Batches:
    """A loader with the attributes that BEiT-3's engine reads.

    `is_train` shuffles, augments and drops a short last batch. In evaluation every rank gets all samples, unless
    `dist_eval` deals them out. Other options are those of `cache.loader`, and override these.
    """

    def __init__(
        self, cache: Cache, split: str, batch_size: int, is_train: bool = False, dist_eval: bool = False, **options: Any
    ) -> None:
        defaults: dict[str, Any] = {"shuffle": is_train, "augment": is_train, "drop_last": is_train}
        if not is_train and not dist_eval:
            defaults["world_size"] = 1
        self.sampler = cache.loader(split, batch_size, **(defaults | options))  # the engine calls its `set_epoch`
        self.dataset = _Dataset(split, cache.info.get("labels", []), cache._contents.split(split).samples)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.sampler)
