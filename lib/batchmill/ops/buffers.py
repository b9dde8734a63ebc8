"""Memory for a batch's large outputs. Fresh pages cost about as much as filling them, so buffers are used again."""

import math
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.storage.forks import thread_lock

SMALLEST = 1 << 20  # bytes; the allocator itself already reuses smaller blocks
MOST_IDLE = 8  # buffers that are kept for reuse
MOST_OVERSIZE = 1.5  # a buffer is not used for an output that it exceeds by a larger factor

_idle: deque[Array] = deque(maxlen=MOST_IDLE)


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`. The memory comes back for reuse only once no tensor, view or array refers to it."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < SMALLEST:
        return torch.empty(shape, dtype=dtype, device=device)
    buffer = _take(size)
    # torch's storage holds this view for as long as anything uses the memory.
    view = buffer[:size].view(str(dtype).removeprefix("torch.")).reshape(shape)
    give_back = weakref.finalize(view, _idle.append, buffer)
    give_back.atexit = False
    return torch.from_numpy(view)


def _take(size: int) -> Array:
    """An idle buffer that fits, trying the newest first, or else a new one."""
    with thread_lock("buffers"):
        for _ in range(len(_idle)):
            buffer = _idle.pop()
            if size <= len(buffer) <= MOST_OVERSIZE * size:
                return buffer
            _idle.appendleft(buffer)
    return np.empty(size + size // 8, np.uint8)  # with room for the next batch, which may be larger
