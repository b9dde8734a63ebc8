"""Rows so large that a batch costs what copying them costs."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from batchmill.cache.columns import Array
from batchmill.ops import shortcuts
from batchmill.ops.buffers import empty
from batchmill.ops.ragged import runs


def padded_floats(rows: Sequence[Array], length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """[B, length, D] float32 from B views of [n, D] floats, with zeros after each; and each n."""
    counts, (_, width) = np.fromiter(map(len, rows), np.int64), rows[0].shape
    shape, stored = (len(rows), length, width), getattr(torch, rows[0].dtype.name)
    lengths = torch.from_numpy(counts).to(device)
    if shortcuts.numpy_serves(device):
        zeros = np.zeros((length - counts.min(), width), rows[0].dtype)
        padding = map(zeros.__getitem__, map(slice, (length - counts).tolist()))
        pieces, out = list(chain.from_iterable(zip(rows, padding, strict=True))), empty(shape, stored, device)
        np.concatenate(pieces, out=out.numpy().reshape(len(rows) * length, width))
        return out if stored == torch.float32 else empty(shape, torch.float32, device).copy_(out), lengths
    # The rows travel as they are stored, and are padded and widened on the device.
    values = torch.from_numpy(np.concatenate(rows)).to(device)
    places = runs(torch.arange(len(rows), device=device) * length, lengths, len(values))
    out = torch.zeros(len(rows) * length, width, dtype=torch.float32, device=device)
    return out.index_copy_(0, places, values.float()).view(shape), lengths


def stacked(rows: Sequence[Array], device: torch.device) -> Tensor:
    """[B, ...] from B views of one shape."""
    out = empty((len(rows), *rows[0].shape), getattr(torch, rows[0].dtype.name), torch.device("cpu"))
    np.concatenate(rows, out=out.numpy().reshape(-1, *rows[0].shape[1:]))
    return out.to(device)


def widened(values: Array, device: torch.device) -> Tensor:
    """Narrow integers, which may be a strided view, as a new int64 tensor. They travel narrow."""
    if not shortcuts.numpy_serves(device):
        return torch.from_numpy(values.copy()).to(device).long()
    out = empty(values.shape, torch.int64, device)
    np.copyto(out.numpy(), values)
    return out
