"""Telling a cache's files what an iteration will need, so that parts are read and checked in time, and then let go."""

from batchmill.loading.order import Order
from batchmill.loading.request import Collator
from batchmill.loading.state import DEFAULT_WINDOW


class Supply:
    """For one pass over an order, from `cursor` on. Make it before the pass's first `Order.at`, and close it after."""

    def __init__(
        self,
        collator: Collator,
        order: Order,
        cursor: int,
        rank: int,
        world_size: int,
        *,
        in_turn: bool = True,
        window: int = DEFAULT_WINDOW,
    ) -> None:
        """`in_turn` says that the rank takes only the place `cursor + rank` and every `world_size`th one after it.

        `window` is for an order that has none of its own.
        """

    def advance(self, cursor: int) -> None:
        """The places before the cursor are served. Call it before handing out each batch, as it may raise damage."""

    def finish(self) -> None:
        """Call it before handing out the pass's last batch. It waits for the checks that are still due."""

    def close(self) -> None:
        """Stop reading ahead."""
