"""Block order: a shuffle that needs only a window's worth of parts at a time.

The blocks are permuted and laid end to end, as the *sequence*. That is cut into a power of two of equal *lanes*, and
place p goes to lane p mod lanes. A lane is cut into *groups* of a few blocks, and each group is shuffled within itself.
So a rank touches only its own lanes if the number of ranks divides theirs.

A cut between lanes falls inside a block. Two things keep that part from being read twice. Lanes lie in the sequence in
the order of their reversed bits, which makes those of one rank neighbours. And every other lane runs backwards, so
neighbours reach the block that they share at the same time.
"""

from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, run_indices
from batchmill.loading.blocks import Blocks
from batchmill.loading.permutation import shuffled_apart
from batchmill.ops.hashing import key_of, mix

# A change to either of these changes the order.
MOST_LANES = 64
STREAM_RUN = 16  # blocks of a stream that stay together, since each one's last window needs the next part


class Visits(NamedTuple):
    """When an order needs which parts: each from its first place up to its stop. A part may come more than once."""

    parts: Array
    firsts: Array
    stops: Array


def blocks_in_window(blocks: Blocks, window: int) -> int:
    """A block counts by its size, since a large one is held for longer."""
    sizes: list[int] = blocks.sizes.tolist()
    return max(window * sum(sizes) // sum(size * size for size in sizes), 1)


class Lanes:
    """For blocks that together are larger than the window."""

    def __init__(self, blocks: Blocks, window: int, seed: int, epoch: int) -> None:
        held = blocks_in_window(blocks, window)
        bits = min(held, MOST_LANES).bit_length() - 1
        self.count = 1 << bits
        self._blocks = blocks
        self._key = key_of("lanes", seed, epoch)
        self._sequence = _permuted(blocks, key_of("blocks", seed, epoch))
        self._block_starts = np.append(0, np.diff(blocks.starts)[self._sequence].cumsum())

        # A slot is a lane's number in the sequence. Reversing the bits leads from either to the other.
        self._reversed = np.array([int(f"{lane:0{bits}b}"[::-1], 2) for lane in range(self.count)])
        lengths = -(-(blocks.samples - self._reversed) // self.count)
        self._slot_starts = np.append(0, lengths.cumsum())
        self._group_starts = np.union1d(self._slot_starts, self._block_starts[:: held // self.count])

    def at(self, places: Array) -> Array:
        turns, lanes = np.divmod(places, self.count)
        slots = self._reversed[lanes]
        spots = np.where(slots % 2, self._slot_starts[slots + 1] - 1 - turns, self._slot_starts[slots] + turns)
        spots = self._shuffled_in_groups(spots)
        numbers = self._block_starts.searchsorted(spots, side="right") - 1
        return self._blocks.positions(
            self._blocks.starts[self._sequence[numbers]] + spots - self._block_starts[numbers]
        )

    def visits(self, place: int, stride: int) -> Visits:
        """Of the lanes that hold this place and every `stride`th one after it."""
        # A piece is what one block gives to one group.
        cuts = np.union1d(self._group_starts, self._block_starts)
        lanes = self._reversed[self._slot_starts.searchsorted(cuts[:-1], side="right") - 1]
        is_own = (lanes - place) % np.gcd(stride, self.count) == 0
        starts, stops = cuts[:-1][is_own], cuts[1:][is_own]
        groups = self._group_starts.searchsorted(starts, side="right") - 1
        group_firsts, group_lasts = self._group_starts[groups], self._group_starts[groups + 1] - 1
        numbers = self._block_starts.searchsorted(starts, side="right") - 1
        parts = self._blocks.parts[self._sequence[numbers]]
        own = self._between(parts, group_firsts, group_lasts)
        if self._blocks.last_parts is None:
            return own

        ends_block = stops == self._block_starts[numbers + 1]
        further = np.where(ends_block, self._blocks.last_parts[self._sequence[numbers]] - parts, 0)
        earliest = np.where(stops > group_lasts, group_lasts, group_firsts)
        reached = self._between(run_indices(parts + 1, further), earliest.repeat(further), group_lasts.repeat(further))
        return Visits(*map(np.concatenate, zip(own, reached, strict=True)))

    def _shuffled_in_groups(self, spots: Array) -> Array:
        groups = self._group_starts.searchsorted(spots, side="right") - 1
        starts = self._group_starts[groups]
        counts = self._group_starts[groups + 1] - starts
        if self._blocks.last_parts is not None:
            counts -= 1  # the last window stays last, or the next group's part would be needed all along
        in_group = spots - starts
        moves = in_group < counts
        in_group[moves] = shuffled_apart(in_group[moves], counts[moves], mix(groups[moves] ^ self._key))
        shuffled: Array = starts + in_group
        return shuffled

    def _between(self, parts: Array, first_spots: Array, last_spots: Array) -> Visits:
        one_end, other_end = self._place_of(first_spots), self._place_of(last_spots)
        return Visits(parts, np.minimum(one_end, other_end), np.maximum(one_end, other_end) + 1)

    def _place_of(self, spots: Array) -> Array:
        slots = self._slot_starts.searchsorted(spots, side="right") - 1
        turns = np.where(slots % 2, self._slot_starts[slots + 1] - 1 - spots, spots - self._slot_starts[slots])
        places: Array = turns * self.count + self._reversed[slots]
        return places


def _permuted(blocks: Blocks, key: int) -> Array:
    runs = np.arange(len(blocks))
    if blocks.last_parts is not None:
        runs = (runs + key % STREAM_RUN) // STREAM_RUN
    order: Array = mix(runs ^ key).argsort(kind="stable")
    return order
