"""How many tokens each of two texts keeps when they share limited room."""

from typing import NamedTuple

import torch
from torch import Tensor


class KeptLengths(NamedTuple):
    first: Tensor
    second: Tensor


def cut_longest_first(first: Tensor, second: Tensor, room: int) -> KeptLengths:
    """Hugging Face's rule: the last token of an odd room goes to the longer text, and on a tie to the second."""
    rounding_up = (first > second).long()
    return _divide(first, second, room, due_to_first=(room + rounding_up) // 2)


def cut_by_popping(first: Tensor, second: Tensor, room: int) -> KeptLengths:
    """As if the longer text, or on a tie the second, lost a token until both fit. An odd token goes to the first."""
    return _divide(first, second, room, due_to_first=(room + 1) // 2)


def _divide(first: Tensor, second: Tensor, room: int, due_to_first: Tensor | int) -> KeptLengths:
    """Each text may use what is due to it, and whatever the other leaves free."""
    first_kept = torch.minimum(first, (room - second).clamp(min=due_to_first))
    return KeptLengths(first_kept, torch.minimum(second, room - first_kept))
