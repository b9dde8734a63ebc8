"""Batching rows so large that copying them is nearly all the cost. Each is copied from its map as seldom as can be."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.addresses import address_of
from batchmill.columns.arrays import Array
from batchmill.compiled import loops
from batchmill.ops import buffers, routes
from batchmill.ops.devices import send, staging
from batchmill.ops.either import runs


def padded_floats(rows: Sequence[Array], length: int, device: torch.device) -> Tensor:
    """[B, length, D] float32 from B views of [n, D] floats, with zeros after each."""
    counts = list(map(len, rows))
    width = rows[0].shape[1]
    dtype = rows[0].dtype
    if not routes.is_host(device):
        # The rows travel as they are stored, and are padded and widened on the device.
        values = staging((sum(counts), width), dtype, device)
        np.concatenate(rows, out=values.numpy())
        return spread_out(values.to(device, non_blocking=True), send(np.array(counts), device), length)

    shape = (len(rows), length, width)
    out = staging(shape, dtype, device)
    _copy_padded(rows, out.numpy())
    if dtype == np.float32:
        return out
    return buffers.empty(shape, torch.float32, device).copy_(out)


def _copy_padded(rows: Sequence[Array], out: Array) -> None:
    if loops.are_loaded() and all(row.dtype == out.dtype and row.flags.c_contiguous for row in rows):
        sources = np.array(list(map(address_of, rows)))
        sizes = np.array([row.nbytes for row in rows])
        loops.run("copy_runs", sources, sizes, np.zeros_like(sizes), sizes, 1, out[0].nbytes, out)
        return
    for row, target in zip(rows, out, strict=True):
        target[: len(row)] = row
        target[len(row) :] = 0


def spread_out(values: Tensor, lengths: Tensor, length: int) -> Tensor:
    """Like `padded_floats`, from rows that already lie one after another on the device."""
    row_starts = torch.arange(len(lengths), device=values.device) * length
    places = runs(row_starts, lengths, len(values))
    out = values.new_zeros(len(lengths), length, values.shape[1], dtype=torch.float32)
    out.flatten(0, 1).index_copy_(0, places, values.float())
    return out


def stacked(rows: Sequence[Array], device: torch.device) -> Tensor:
    """[B, ...] from B views of one shape."""
    out = staging((len(rows), *rows[0].shape), rows[0].dtype, device)
    np.concatenate(rows, out=out.numpy().reshape(-1, *rows[0].shape[1:]))
    return out.to(device, non_blocking=True)


def widened(values: Array, device: torch.device) -> Tensor:
    """Narrow integers, which may be a strided view, as a new int64 tensor. They are widened after they travel."""
    if not routes.is_host(device):
        return send(values, device).long()
    widened_bytes = 8 * values.size
    if widened_bytes < buffers.SMALLEST:
        return torch.from_numpy(values.astype(np.int64, order="C"))
    out = buffers.empty(values.shape, torch.int64, device)
    np.copyto(out.numpy(), values)
    return out
