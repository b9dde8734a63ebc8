"""Batches in the form that Oscar's pre-training loop takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from batchmill.loading.arguments import whole_number

if TYPE_CHECKING:
    from batchmill.api.reader import Cache

__all__ = ["Batches", "to_lists"]

_TARGETS = ("input_ids", "input_mask", "segment_ids", "lm_label_ids", "is_next", "is_img_match")


def to_lists(batch: Mapping[str, Any]) -> list[Any]:
    """`images`, `targets` and `indices`, each with an item for each sample."""
    columns = [batch[key] for key in _TARGETS]
    targets = list(zip(*columns, strict=True))
    return [batch["img_feat"].unbind(), targets, batch["index"].tolist()]


@dataclass(frozen=True)
class _Dataset:
    """As much of a dataset as Oscar's loop asks its loader for."""

    cache: Cache
    samples: int

    @property
    def tokenizer(self) -> Any:
        return self.cache.tokenizer

    def __len__(self) -> int:
        return self.samples


class Batches:
    """Stands in for Oscar's data loader: one pass is `max_iters` batches, over as many epochs as that takes.

    Options are `cache.loader`'s. Here `shuffle` and `augment` are on unless you turn them off.
    """

    def __init__(self, cache: Cache, split: str, batch_size: int, max_iters: int, **options: Any) -> None:
        options = {"shuffle": True, "augment": True} | options
        self._loader = cache.loader(split, batch_size, **options)
        self._max_iters = whole_number("max_iters", max_iters, 1)
        self.dataset = _Dataset(cache, cache._contents.split(split).samples)

    def __len__(self) -> int:
        return self._max_iters

    def __iter__(self) -> Iterator[list[Any]]:
        return map(to_lists, islice(self._endless(), self._max_iters))

    def _endless(self) -> Iterator[Mapping[str, Any]]:
        for epoch in count():
            self._loader.set_epoch(epoch)
            yield from self._loader
