"""One split of every source, with its weights and options checked. A loader and a dataset are both made from it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from batchmill.columns.arrays import Array
from batchmill.loading.arguments import shuffle_mode, whole_number
from batchmill.loading.mixing import course
from batchmill.loading.mixing.agreement import require_agreement, split_differences, value_differences
from batchmill.loading.mixing.collation import MixedCollator
from batchmill.loading.mixing.order import MixedOrder
from batchmill.loading.mixing.rules import Mixing
from batchmill.loading.mixing.state import SCHEDULE_VERSION, MixState, SourceState
from batchmill.loading.mixing.weights import whole_epoch
from batchmill.loading.request import Collator
from batchmill.loading.served import Batch
from batchmill.loading.state import DEFAULT_WINDOW, LARGEST_WINDOW, STREAMS_VERSION, Shuffle


class MixedSplit:
    def __init__(
        self,
        collators: Mapping[str, Collator],
        mixing: Mixing,
        weights: Mapping[str, int] | None,
        samples: int | None,
        shuffle: Shuffle,
        shuffle_window: int = DEFAULT_WINDOW,
    ) -> None:
        _require_equal_batches(collators, mixing)
        self.names = sorted(collators)  # so that the order in which they were given changes nothing
        self.collator = MixedCollator([collators[name] for name in self.names])
        self.sizes = {name: collator.samples for name, collator in collators.items()}
        self.each_once = weights is None and samples is None
        self.source_window = max(whole_number("shuffle_window", shuffle_window, 1, LARGEST_WINDOW) // len(collators), 1)
        first = self.collator.first
        leg = whole_epoch(weights, self.sizes, samples)
        self.first_state = MixState(
            version=STREAMS_VERSION,
            schedule_version=SCHEDULE_VERSION,
            split=first.split,
            length=first.windows.length if first.windows else None,
            seed=first.seed,
            shuffle=shuffle_mode(shuffle),
            bucket=0,
            epoch=0,
            cursor=0,
            sources={
                name: SourceState(digest=collator.contents.manifest.digest, cursor=0, shuffle_window=self.source_window)
                for name, collator in collators.items()
            },
            whole_epoch=leg,
            legs=[leg],
        )

    @property
    def samples(self) -> int:
        return self.first_state.whole_epoch.places

    def varies(self, state: MixState) -> bool:
        """Whether one epoch can differ from another."""
        return bool(state.shuffle) or self.collator.first.has_draws or not self.each_once

    def __call__(self, places: Array, epoch: int) -> Batch:
        """These places of an epoch as one batch."""
        state = course.at_epoch(self.first_state, epoch)
        return self.collator(MixedOrder(state, self.collator).at(places), state.seed)


def _require_equal_batches(collators: Mapping[str, Collator], mixing: Mixing) -> None:
    split = next(iter(collators.values())).split
    contents = {name: collator.contents for name, collator in collators.items()}
    require_agreement(contents, partial(split_differences, split), f"Build split `{split}` of both with the same keys.")

    lengths = {name: {"length": own.windows.length} for name, own in collators.items() if own.windows}
    if lengths:
        require_agreement(lengths, partial(value_differences, "the recipe's `{}`"), "Give the loader a `length`.")

    if not mixing.by_source:
        settings = {name: _augment_in_use(collator, mixing) for name, collator in collators.items()}
        advice = "Give `augment` a dict with one value for all, or build both with the same [augment]."
        require_agreement(settings, partial(value_differences, "[augment] `{}`"), advice)


def _augment_in_use(collator: Collator, mixing: Mixing) -> dict[str, Any]:
    if collator.augment:
        return dict(collator.augment)
    return dict(collator.contents.recipe.augment) if mixing.always_augments else {}
