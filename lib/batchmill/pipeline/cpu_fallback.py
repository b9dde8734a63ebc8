"""Running a shard again on the CPU, if the device is `auto` and the GPU fills up or breaks."""

import functools
from collections.abc import Callable
from typing import TypeVar

from batchmill.errors import log

Result = TypeVar("Result")


def on_gpu_or_cpu(compute: Callable[[str], Result], device: str) -> Result:
    try:
        return compute(device)
    except RuntimeError as error:  # CUDA's failures have this type; if the cause is another, the CPU fails too
        if device != "auto":
            raise
        from batchmill.ops import gpus  # only now, as most shards never load torch

        if gpus.own_gpu() is None:
            raise
        fault = gpus.first_line(error)
    result = compute("cpu")
    _warn_once(fault.partition(". ")[0])  # only the first sentence, since the rest has sizes that differ each time
    return result


@functools.cache
def _warn_once(fault: str) -> None:
    log.warning("the GPU failed (%s); the CPU does the shards that it cannot", fault)
