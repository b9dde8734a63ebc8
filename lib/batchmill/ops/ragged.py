"""Rows of differing length, held as flat values and their lengths."""

import torch
from torch import Tensor

from batchmill.ops.numpy_paths import spread


def offsets_of(lengths: Tensor) -> Tensor:
    """[rows + 1]: where each row starts, and where the last one ends."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def row_sums(values: Tensor, lengths: Tensor) -> Tensor:
    return offsets_of(values)[offsets_of(lengths)].diff()


def runs(starts: Tensor, lengths: Tensor, total: int) -> Tensor:
    """The indices start, start + 1, ... of each row, one row after another."""
    indices = spread(starts - offsets_of(lengths)[:-1], lengths, total)
    indices += torch.arange(total, device=starts.device)
    return indices
