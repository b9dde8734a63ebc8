"""Which rank of which job this process is."""

import os
from typing import NamedTuple

from batchmill.errors import InputError
from batchmill.loading.arguments import whole_number


class PlaceInJob(NamedTuple):
    rank: int
    world_size: int


def place_in_job(rank: int | None, world_size: int | None) -> PlaceInJob:
    """From the arguments, else from torch.distributed, else from RANK and WORLD_SIZE, else a job of one."""
    if rank is None and world_size is not None and whole_number("world_size", world_size, 1) == 1:
        return PlaceInJob(0, 1)  # one rank of a job reads the whole split, as for evaluation

    job_rank, job_size = _from_launcher()
    size = whole_number("world_size", _first_given(world_size, job_size, 1), 1)
    if rank is None and job_rank is None and size > 1:
        raise InputError(
            f"`world_size` is {size}, but no rank is set, so all ranks would read the same. Pass `rank`, "
            "or make the loader once the process group exists, as in Lightning's `train_dataloader`."
        )
    return PlaceInJob(whole_number("rank", _first_given(rank, job_rank, 0), 0, size - 1), size)


def group_size() -> int:
    """The ranks of torch.distributed's process group; 0 without one."""
    import torch.distributed  # not at the top: the adapters import this module, and planning a build imports them

    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size()
    return 0


def _from_launcher() -> tuple[object, object]:
    """The rank and the world size, both unchecked. Each is None if it is not set."""
    import torch.distributed

    if group_size():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return _from_environment("RANK"), _from_environment("WORLD_SIZE")


def _from_environment(name: str) -> int | str | None:
    """What is no number stays text, for the error message."""
    text = os.environ.get(name)
    if not text:
        return None
    return int(text) if text.isdecimal() else text


def _first_given(*values: object) -> object:
    return next(value for value in values if value is not None)
