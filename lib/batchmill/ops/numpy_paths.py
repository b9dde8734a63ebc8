"""Operations that NumPy does clearly faster than torch on a CPU. Each has the same result either way."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.padding import ones_then_zeros


def numpy_serves(device: torch.device) -> bool:
    """Call it through this module: tests replace it, to run the code for a GPU on a CPU."""
    return device.type == "cpu"


def numpy_if_cpu(tensor: Tensor) -> Any:
    """On a CPU, an array that shares the tensor's memory; elsewhere, the tensor itself.

    It is for arithmetic that is written alike for both. On a few integers, a NumPy call costs a third of torch's.
    """
    return tensor.numpy() if numpy_serves(tensor.device) else tensor


def as_tensor(values: Any) -> Tensor:
    """The reverse of `numpy_if_cpu`."""
    return values if isinstance(values, Tensor) else torch.from_numpy(values)


def as_long(values: Tensor, width: int | None = None) -> Tensor:
    """A contiguous int64 copy, up to this width in the last dimension."""
    if numpy_serves(values.device):
        return torch.from_numpy(values.numpy()[..., :width].astype(np.int64, order="C"))
    return values[..., :width].to(torch.int64, copy=True, memory_format=torch.contiguous_format)


def before(lengths: Tensor, width: int) -> Tensor:
    """[rows, width]: whether each place lies within its row's length."""
    if numpy_serves(lengths.device):
        return torch.from_numpy(ones_then_zeros(lengths.numpy(), width, bool))
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def spread(per_row: Tensor, lengths: Tensor, total: int) -> Tensor:
    """Each row's value, once for each of its elements; `total` is the sum of `lengths`."""
    if numpy_serves(per_row.device):
        return torch.from_numpy(per_row.numpy().repeat(lengths.numpy()))
    return per_row.repeat_interleave(lengths, output_size=total)


def add_into(out: Tensor, first: Tensor, second: Tensor) -> None:
    """Add into a wider type in one pass. On a CPU, torch would first make a converted copy of each side."""
    if numpy_serves(out.device):
        np.add(first.numpy(), second.numpy(), out=out.numpy())
    else:
        torch.add(first, second, out=out)


def true_positions(flags: Tensor) -> Tensor:
    if numpy_serves(flags.device):
        return torch.from_numpy(np.flatnonzero(flags.numpy()))
    return flags.nonzero()[:, 0]


def interleave(from_first: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The next value of `first` wherever the flag is set, and else the next of `second`."""
    merged = first.new_empty(len(from_first), dtype=torch.promote_types(first.dtype, second.dtype))
    for flags, values in ((from_first, first), (~from_first, second)):
        if numpy_serves(merged.device):
            merged.numpy()[flags.numpy()] = values.numpy()
        else:
            merged.masked_scatter_(flags, values.to(merged.dtype))
    return merged


def sorted_rows(values: Tensor) -> Tensor:
    if numpy_serves(values.device):
        return torch.from_numpy(np.sort(values.numpy(), axis=1))
    return values.sort(1).values
