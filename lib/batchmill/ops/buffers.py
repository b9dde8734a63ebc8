"""Memory for a batch's large outputs. Fresh pages cost about as much as filling them, so buffers are used again."""

import math
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.ops.forks import thread_lock

SMALLEST = 1 << 20  # bytes; the allocator already reuses less
KEPT = 8

_idle: deque[Array] = deque(maxlen=KEPT)


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The memory comes back for reuse only once no tensor, view or array refers to it."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < SMALLEST:
        return torch.empty(shape, dtype=dtype, device=device)
    buffer = _take(size)
    # torch's storage holds this view for as long as anything uses the memory.
    view = buffer[:size].view(str(dtype).removeprefix("torch.")).reshape(shape)
    weakref.finalize(view, _idle.append, buffer).atexit = False
    return torch.from_numpy(view)


def _take(size: int) -> Array:
    with thread_lock("buffers"):
        for _ in range(len(_idle)):
            buffer = _idle.pop()
            if size <= len(buffer) <= 1.5 * size:
                return buffer
            _idle.appendleft(buffer)
    return np.empty(size + size // 8, np.uint8)  # with room for the next batch, which may be larger
