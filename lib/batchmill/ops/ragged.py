"""Rows of differing length, held as flat values and their lengths."""

import torch
from torch import Tensor

from batchmill.ops.numpy_paths import spread


def offsets_of(lengths: Tensor) -> Tensor:
    """[rows + 1]: where each row starts, and where the last one ends."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def row_sums(values: Tensor, lengths: Tensor) -> Tensor:
    running_totals = offsets_of(values)
    return running_totals[offsets_of(lengths)].diff()


def runs(starts: Tensor, lengths: Tensor, total: int) -> Tensor:
    """Runs of consecutive indices, joined: starts [5, 20] and lengths [3, 2] give [5, 6, 7, 20, 21].

    `total` is the sum of `lengths`. The caller gives it, so that the host need not wait for a device to add them up.
    """
    indices = spread(starts - offsets_of(lengths)[:-1], lengths, total)
    indices += torch.arange(total, device=starts.device)
    return indices
