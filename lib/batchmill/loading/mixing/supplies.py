"""Telling each source's files how far its pass has come, so that its parts are read, checked and let go in time."""

from collections.abc import Sequence

import numpy as np

from batchmill.loading.mixing.order import MixedOrder
from batchmill.loading.ranks import PlaceInJob
from batchmill.loading.request import Collator
from batchmill.loading.supply import Supply


class SourceSupply:
    """A `Supply` for the pass that one source is in."""

    def __init__(
        self, collator: Collator, order: MixedOrder, source: int, cursor: int, job: PlaceInJob, window: int
    ) -> None:
        self._collator = collator
        self._order = order
        self._source = source
        self._job = job
        self._window = window
        self._begin(cursor)

    def advance(self, cursor: int) -> None:
        """The cursor counts through all passes."""
        if cursor < self._pass_stop:
            self._supply.advance(cursor - self._pass_start)
            return
        self.finish()
        self.close()
        self._begin(cursor)

    def finish(self) -> None:
        self._supply.finish()

    def explain(self, error: Exception) -> None:
        self._supply.explain(error)

    def close(self) -> None:
        self._supply.close()

    def _begin(self, cursor: int) -> None:
        epoch, place = divmod(cursor, self._collator.samples)
        self._pass_start = cursor - place
        self._pass_stop = self._pass_start + self._collator.samples
        order = self._order.of_pass(self._source, epoch)
        # Any of a source's places may fall to this rank.
        self._supply = Supply(self._collator, order, place, *self._job, in_turn=False, window=self._window)


class Supplies:
    """For the sources that have a sample in the rest of an epoch."""

    def __init__(
        self, collators: Sequence[Collator], order: MixedOrder, place: int, job: PlaceInJob, window: int
    ) -> None:
        cursors, final_cursors = order.served_before(np.array([place, order.places])).tolist()
        self._supplies = {
            source: SourceSupply(collator, order, source, cursors[source], job, window)
            for source, collator in enumerate(collators)
            if cursors[source] < final_cursors[source]
        }

    def advance(self, cursors: Sequence[int]) -> None:
        for source, supply in self._supplies.items():
            supply.advance(cursors[source])

    def finish(self) -> None:
        for supply in self._supplies.values():
            supply.finish()

    def explain(self, error: Exception) -> None:
        for supply in self._supplies.values():
            supply.explain(error)

    def close(self) -> None:
        for supply in self._supplies.values():
            supply.close()
