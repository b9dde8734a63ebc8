"""Rows so large that a batch costs what copying them costs."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.ops import buffers, numpy_paths
from batchmill.ops.buffers import empty
from batchmill.ops.devices import send, staging
from batchmill.ops.ragged import runs


def padded_floats(rows: Sequence[Array], length: int, device: torch.device) -> Tensor:
    """[B, length, D] float32 from B views of [n, D] floats, with zeros after each."""
    counts, width, dtype = list(map(len, rows)), rows[0].shape[1], rows[0].dtype
    if not numpy_paths.numpy_serves(device):
        # The rows travel as they are stored, and are padded and widened on the device.
        values = staging((sum(counts), width), dtype, device)
        np.concatenate(rows, out=values.numpy())
        return spread_out(values.to(device, non_blocking=True), send(np.array(counts), device), length)
    out = staging(shape := (len(rows), length, width), dtype, device)
    if missing := length - min(counts):
        padding = map(np.zeros((missing, width), dtype).__getitem__, map(slice, map(length.__sub__, counts)))
        rows = list(chain.from_iterable(zip(rows, padding, strict=True)))
    np.concatenate(rows, out=out.numpy().reshape(-1, width))
    return out if dtype == np.float32 else empty(shape, torch.float32, device).copy_(out)


def spread_out(values: Tensor, lengths: Tensor, length: int) -> Tensor:
    """The same from all rows' [n, D] one after another, on their device."""
    places = runs(torch.arange(len(lengths), device=values.device) * length, lengths, len(values))
    out = values.new_zeros(len(lengths), length, values.shape[1], dtype=torch.float32)
    out.flatten(0, 1).index_copy_(0, places, values.float())
    return out


def stacked(rows: Sequence[Array], device: torch.device) -> Tensor:
    """[B, ...] from B views of one shape."""
    out = staging((len(rows), *rows[0].shape), rows[0].dtype, device)
    np.concatenate(rows, out=out.numpy().reshape(-1, *rows[0].shape[1:]))
    return out.to(device, non_blocking=True)


def widened(values: Array, device: torch.device) -> Tensor:
    """Narrow integers, which may be a strided view, as a new int64 tensor. They travel narrow."""
    if not numpy_paths.numpy_serves(device):
        return send(values, device).long()
    if 8 * values.size < buffers.SMALLEST:
        return torch.from_numpy(values.astype(np.int64, order="C"))
    np.copyto((out := empty(values.shape, torch.int64, device)).numpy(), values)
    return out
