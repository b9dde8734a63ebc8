"""Samples without replacement, from populations of differing size."""

import torch
from torch import Tensor

from batchmill.ops.draws import Draws
from batchmill.ops.either import offsets_of


def without_replacement(sizes: Tensor, counts: Tensor, draws: Draws) -> Tensor:
    """[rows, the largest count]: row r has `counts[r]` distinct numbers below `sizes[r]` in random order, then zeros.

    It runs the first steps of a Fisher-Yates shuffle in all rows at once, so the cost follows the sample's size.
    """
    # The rows' populations lie one after another in one deck. Rows that are done work on a spare slot at its end.
    offsets = offsets_of(sizes)
    starts = offsets[:-1, None]
    spare = int(offsets[-1])
    deck = torch.arange(spare + 1, dtype=torch.int32 if spare < 2**31 - 1 else None, device=sizes.device)

    # Step n picks the card in a random slot from the row's nth on, and moves the nth card into the gap.
    most = int(counts.max())
    steps = torch.arange(most, device=sizes.device)
    active = steps < counts[:, None]
    top_slots = starts + steps
    picked_slots = top_slots + draws.below((sizes[:, None] - steps).clamp(min=1), most)
    tops_by_step = torch.where(active, top_slots, spare).T.contiguous()
    picks_by_step = torch.where(active, picked_slots, spare).T.contiguous()

    picked = deck.new_empty(tops_by_step.shape)
    for tops, picks, out in zip(tops_by_step, picks_by_step, picked, strict=True):
        out[:] = deck[picks]
        deck[picks] = deck[tops]
    return torch.where(active, picked.T - starts, 0)
