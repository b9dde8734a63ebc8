"""Which rank of which job this process is."""

import os

import torch.distributed

from batchmill.errors import InputError
from batchmill.loading.arguments import whole_number


def place_in_job(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The arguments, else torch.distributed, else RANK and WORLD_SIZE, else a job of one."""
    found_rank: object
    found_size: object
    if group_size():
        found_rank, found_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found_rank, found_size = _from_environment("RANK"), _from_environment("WORLD_SIZE")
    size = whole_number("world_size", next(n for n in (world_size, found_size, 1) if n is not None), 1)
    if rank is None and size == 1 and world_size is not None:
        return 0, 1  # one rank of a job reads the whole split, as for evaluation
    if rank is None and found_rank is None and size > 1:
        raise InputError(
            f"`world_size` is {size}, but no rank is set, so all ranks would read the same. Pass `rank`, "
            "or make the loader once the process group exists, as in Lightning's `train_dataloader`."
        )
    return whole_number("rank", next(n for n in (rank, found_rank, 0) if n is not None), 0, size - 1), size


def group_size() -> int:
    """The ranks of torch.distributed's process group; 0 without one."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size()
    return 0


def _from_environment(name: str) -> int | str | None:
    text = os.environ.get(name) or None
    return int(text) if text and text.isdecimal() else text
