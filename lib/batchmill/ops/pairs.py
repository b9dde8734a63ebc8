"""How many tokens each of two texts keeps when they share limited room."""

import torch
from torch import Tensor


def cut_longest_first(first: Tensor, second: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """Hugging Face's rule: an odd token goes to the longer text, and on a tie to the second."""
    return _share(first, second, room, (room + (first > second).long()) // 2)


def cut_by_popping(first: Tensor, second: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """Drop a token of the longer text until both fit, the second's on a tie: an odd token goes to the first."""
    return _share(first, second, room, (room + 1) // 2)


def _share(first: Tensor, second: Tensor, room: int, due_to_first: Tensor | int) -> tuple[Tensor, Tensor]:
    kept = torch.minimum(first, (room - second).clamp(min=due_to_first))
    return kept, torch.minimum(second, room - kept)
