"""Samples without replacement, from populations of differing size."""

import torch
from torch import Tensor

from batchmill.ops.draws import Draws
from batchmill.ops.numpy_paths import numpy_if_cpu
from batchmill.ops.ragged import offsets_of


def without_replacement(sizes: Tensor, counts: Tensor, draws: Draws) -> Tensor:
    """[rows, most]: the first `counts[r]` entries of row r are distinct, below `sizes[r]` and in random order.

    It runs the first steps of a Fisher-Yates shuffle in all rows at once, so the cost follows the sample's size.
    """
    most = int(counts.max())
    offsets = offsets_of(sizes)
    starts, spare = offsets[:-1, None], int(offsets[-1])
    steps = torch.arange(most, device=sizes.device)
    active = steps < counts[:, None]
    here = starts + steps
    there = here + draws.below((sizes[:, None] - steps).clamp(min=1), most)
    # Rows that are done work on a spare slot.
    here, there = (torch.where(active, slots, spare).T.contiguous() for slots in (here, there))
    deck = torch.arange(spare + 1, dtype=torch.int32 if spare < 2**31 - 1 else None, device=sizes.device)
    picked = deck.new_empty(here.shape)
    cards = numpy_if_cpu(deck)
    for top, swapped, out in zip(numpy_if_cpu(here), numpy_if_cpu(there), numpy_if_cpu(picked), strict=True):
        out[:] = cards[swapped]
        cards[swapped] = cards[top]
    return (picked.T - starts) * active
