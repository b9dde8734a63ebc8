"""Checking and reading the model's output that a user passes to `cache.decode`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from batchmill.errors import InputError


def as_tensor(output: Any) -> Tensor:
    try:
        return torch.as_tensor(output, device="cpu").detach()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"`output` should be a tensor, an array or a list, not {type(output).__name__}") from None


def chosen_ids(output: Any, shape: str, classes: int | None) -> Tensor:
    """The ids in an output that has either ids of this shape, such as "[B, L]", or a score for each class there."""
    values = as_tensor(output)
    ndim = shape.count(",") + 1
    if values.is_floating_point() and values.ndim == ndim + 1 and classes in (None, values.shape[-1]):
        return values.argmax(-1)
    if values.is_floating_point() or values.ndim != ndim:
        scores = f"{shape.removesuffix(']')}, {classes or 'V'}]"
        raise InputError(f"`output` should be ids {shape} or scores {scores}, not {values.dtype} {list(values.shape)}")
    return values.long()


def named(ids: Tensor, labels: Sequence[str]) -> list[str]:
    """The label of each id."""
    outside = ids[(ids < 0) | (ids >= len(labels))]
    if len(outside):
        raise InputError(f"`output` has the id {int(outside[0])}, and the labels go from 0 to {len(labels) - 1}")
    return [labels[index] for index in ids.tolist()]
