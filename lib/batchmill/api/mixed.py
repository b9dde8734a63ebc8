"""Several opened caches as one. As with `Cache`, torch is imported with the first loader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from batchmill.api.reader import Cache
from batchmill.errors import InputError, quoted
from batchmill.loading.arguments import flag, whole_number
from batchmill.loading.mixing.agreement import cache_differences, kind_differences, require_agreement
from batchmill.loading.mixing.rules import Mixing
from batchmill.loading.mixing.weights import whole_weights
from batchmill.loading.state import DEFAULT_WINDOW, Shuffle

if TYPE_CHECKING:
    import pandas
    import torch

    from batchmill.loading.dataset import Dataset
    from batchmill.loading.mixing.loader import MixedLoader
    from batchmill.loading.request import Batch, Collator


class Mix:
    """Caches that one model can read, from `batchmill.mix`."""

    def __init__(self, caches: Mapping[str, Cache], weights: Mapping[str, float] | None) -> None:
        self._caches = _checked_caches(caches)
        self._weights = None if weights is None else whole_weights(weights, self._caches)
        contents = {name: cache._contents for name, cache in self._caches.items()}
        require_agreement(contents, kind_differences, "Only caches of one kind can be mixed.")
        advice = "Build both with the same tokenizer, vocabulary, labels and settings."
        require_agreement(contents, partial(cache_differences, self._mixing), advice)

    def __repr__(self) -> str:
        return f"<batchmill mix of {', '.join(self._caches)}, splits {', '.join(self.splits)}>"

    @property
    def caches(self) -> dict[str, Cache]:
        return dict(self._caches)

    @property
    def splits(self) -> list[str]:
        """Those that every source has."""
        return [split for split in self._first.splits if all(split in own.splits for own in self._caches.values())]

    @property
    def info(self) -> dict[str, Any]:
        """A cache's `info`, with the largest of the sources' limits and the sums of their counts."""
        infos = [cache.info for cache in self._caches.values()]
        info = self._first.info
        for key, merge in self._mixing.may_differ.items():
            values = [own[key] for own in infos if key in own]
            if merge and values:
                info[key] = merge(values)
            elif any(own.get(key) != info.get(key) for own in infos):
                info.pop(key, None)
        return info

    @property
    def tokenizer(self) -> Any:
        return self._first.tokenizer

    @property
    def vocab(self) -> dict[str, list[str]] | None:
        return self._first.vocab

    @property
    def embeddings(self) -> torch.Tensor | None:
        return self._first.embeddings

    def encode(
        self, rows: Iterable[Mapping[str, Any]] | pandas.DataFrame, *, device: str | torch.device = "cpu"
    ) -> Batch:
        """New rows as one batch, by the rules of the first source."""
        return self._first.encode(rows, device=device)

    def decode(self, output: Any, batch: Batch | None = None) -> Any:
        return self._first.decode(output, batch)

    def loader(
        self,
        split: str,
        batch_size: int = 32,
        *,
        samples: int | None = None,
        shuffle: Shuffle = False,
        shuffle_window: int = DEFAULT_WINDOW,
        augment: bool | Mapping[str, Any] = False,
        seed: int = 0,
        drop_last: bool = False,
        pad: bool = True,
        bucket: bool = False,
        device: str | torch.device = "cpu",
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        device_budget: int | None = None,
        length: int | None = None,
        separate_documents: bool = False,
    ) -> MixedLoader:
        """Like `Cache.loader`. `samples` is the epoch's length, by default the sum of the sources' sizes."""
        from batchmill.loading.mixing.loader import MixedLoader
        from batchmill.loading.mixing.split import MixedSplit

        collators = self._collators(split, augment, seed, device, device_budget, length, separate_documents)
        return MixedLoader(
            MixedSplit(collators, self._mixing, self._weights, samples, shuffle, shuffle_window),
            batch_size,
            drop_last=drop_last,
            pad=pad,
            bucket=bucket,
            rank=rank,
            world_size=world_size,
            threads=threads,
        )

    def dataset(
        self,
        split: str,
        *,
        samples: int | None = None,
        shuffle: bool | None = None,
        augment: bool | Mapping[str, Any] = False,
        seed: int = 0,
        length: int | None = None,
        separate_documents: bool = False,
    ) -> Dataset:
        """Like `Cache.dataset`. Item i is the sample at place i of the loader's epoch.

        With weights or `samples`, an epoch may hold only part of a source, so the sources are then shuffled by default.
        """
        from batchmill.loading.mixing.dataset import MixedDataset
        from batchmill.loading.mixing.split import MixedSplit

        if shuffle is None:
            shuffle = self._weights is not None or samples is not None
        collators = self._collators(split, augment, seed, "cpu", 0, length, separate_documents)
        return MixedDataset(MixedSplit(collators, self._mixing, self._weights, samples, flag("shuffle", shuffle)))

    @property
    def _first(self) -> Cache:
        return next(iter(self._caches.values()))

    @property
    def _mixing(self) -> Mixing:
        contents = self._first._contents
        return contents.kind.mixing(contents)

    def _collators(
        self,
        split: str,
        augment: object,
        seed: int,
        device: str | torch.device,
        budget: int | None,
        length: int | None,
        separate_documents: bool,
    ) -> dict[str, Collator]:
        """The sources share the device's budget equally."""
        from batchmill.loading.request import GPU_BUDGET
        from batchmill.ops.devices import find_device

        if budget is None:
            budget = GPU_BUDGET if find_device(device).type == "cuda" else 0
        own_budget = whole_number("device_budget", budget, 0) // len(self._caches)
        collators = {}
        for name, cache in self._caches.items():
            try:
                collators[name] = cache._collator(split, augment, seed, device, own_budget, length, separate_documents)
            except InputError as error:
                raise InputError(f"source `{name}`: {error}") from None
        return collators


def _checked_caches(caches: object) -> dict[str, Cache]:
    if not isinstance(caches, Mapping) or not caches:
        raise InputError(
            '`mix` takes a dict of one or more opened caches by name, such as {"web": batchmill.open(path)}'
        )
    for name, cache in caches.items():
        if not isinstance(name, str):
            raise InputError(f"a source's name should be a string, not {quoted(name)}")
        if not isinstance(cache, Cache):
            raise InputError(f"source `{name}` should be a cache from `batchmill.open`, not {quoted(cache)}")
    return dict(caches)
