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
    split: str
    label2ans: list[str]
    samples: int

    def __len__(self) -> int:
        return self.samples


class Batches:
    """`is_train` shuffles, augments and drops a short last batch. Else a rank gets all samples, unless `dist_eval`.

    Other options are `cache.loader`'s, and override those.
    """

    def __init__(
        self, cache: Cache, split: str, batch_size: int, is_train: bool = False, dist_eval: bool = False, **options: Any
    ) -> None:
        defaults: dict[str, Any] = dict.fromkeys(["shuffle", "augment", "drop_last"], is_train)
        defaults |= {} if is_train or dist_eval else {"world_size": 1}
        self.sampler = cache.loader(split, batch_size, **defaults | options)  # the engine calls its `set_epoch`
        self.dataset = _Dataset(split, cache.info.get("labels", []), cache._contents.split(split).samples)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.sampler)
