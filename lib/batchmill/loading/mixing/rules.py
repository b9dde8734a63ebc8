"""What a kind says about mixing its caches. Importing this does not import torch."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns

Merge = Callable[[Sequence[Any]], Any]  # from the sources' values of one key of `info` to the mix's


@dataclass(frozen=True)
class Mixing:
    """By default, the stored rows of all sources are joined, and `collate` gets them as one request.

    With `by_source`, each source's rows are collated apart, so `collate` may read its cache's other tables. The batches
    are then joined along their first dimension, and only the `zero_padded` keys may differ in their last.
    """

    by_source: bool = False
    zero_padded: Sequence[str] = ()
    # Keys of `info` in which the sources may differ. Without a `Merge`, the mix's `info` then lacks the key.
    may_differ: Mapping[str, Merge | None] = field(default_factory=dict)
    always_augments: bool = False  # whether `collate` reads the recipe's [augment] even when augmentation is off
    # Adds to one source's gathered rows what `collate` would otherwise look up in the split's table.
    complete: Callable[[Contents, str, Array, Columns], Columns] | None = None


def largest(limits: Sequence[Any]) -> Any:
    """Of limits, or of dicts of them. None means no limit."""
    if isinstance(limits[0], Mapping):
        return {name: largest([own[name] for own in limits if name in own]) for name in united(limits)}
    return None if None in limits else max(limits)


def totals(counts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Of counts by split."""
    total: Counter[str] = Counter()
    for own in counts:
        total.update(own)
    return dict(total)


def united(by_split: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {split: value for own in by_split for split, value in own.items()}
