"""Choosing a device, and moving columns to and from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array, Columns, Ragged, narrowest_type, with_lengths_joined
from batchmill.columns.padding import Padded
from batchmill.errors import InputError, quoted
from batchmill.ops import buffers, gpus, openmp, routes

HOST = torch.device("cpu")

openmp.end_threads_before_forks()  # done here, because everything that uses torch imports this module


def find_device(name: str | torch.device) -> torch.device:
    """A device that exists here. `auto` is this process's GPU if it works."""
    if name == "auto":
        return gpus.own_gpu() or HOST
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"`device` should be auto, cpu, cuda or cuda:N, not {quoted(name)}")
    if device.type == "cuda":
        count = torch.cuda.device_count()
        if (device.index or 0) >= count:
            raise InputError(f"`device` is {device}, but torch sees {count or 'no'} GPUs here. Use auto or cpu.")
    return device


def to_device(columns: Columns, device: torch.device) -> dict[str, Any]:
    """Columns as tensors on the device, sent in their narrow types. Strings stay lists.

    A ragged column `x` gives two tensors: `x` has its values, flat or padded, and `x.lengths` has its lengths.
    """
    moved: dict[str, Any] = {}
    for name, column in columns.items():
        if isinstance(column, Ragged | Padded):
            moved[name] = _moved(column.values, device)
            moved[f"{name}.lengths"] = _moved(column.lengths, device)
        else:
            moved[name] = column if isinstance(column, list) else _moved(column, device)
    return moved


def _moved(array: Array, device: torch.device) -> Tensor:
    # torch can copy uint16 and uint32, but do little else with them.
    widen = array.dtype.kind == "u" and array.itemsize > 1
    if routes.is_host(device):
        return torch.from_numpy(array.astype(np.int64) if widen else array)
    return send(array, device).long() if widen else send(array, device)


def send(array: Array, device: torch.device) -> Tensor:
    """A contiguous copy on the device."""
    if routes.is_host(device):
        return torch.from_numpy(array.copy())
    staged = staging(array.shape, array.dtype, device)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def staging(shape: tuple[int, ...], dtype: np.dtype[Any], device: torch.device) -> Tensor:
    """Host memory to fill and then send without waiting. For a GPU it is pinned, and torch reuses it once sent."""
    if device.type == "cuda":
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=HOST, pin_memory=True)
    return buffers.empty(shape, getattr(torch, dtype.name), HOST)


def to_host(tensors: Mapping[str, Any]) -> Columns:
    """The reverse of `to_device`. Integers are narrowed before they travel."""
    arrays = {name: value if isinstance(value, list) else _narrowed(value) for name, value in tensors.items()}
    return with_lengths_joined(arrays)


def _narrowed(values: Tensor) -> Array:
    if values.dtype in (torch.int16, torch.int32, torch.int64) and values.numel():
        low, high = torch.aminmax(values)
        values = values.to(getattr(torch, narrowest_type(int(low), int(high))))
    return values.cpu().numpy()
